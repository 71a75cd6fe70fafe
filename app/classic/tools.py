"""Tools, and the arguments that they are handed, as in `autogen.tools`."""

from covey.classic._paths import as_package
from covey.classic._tool import BaseContext, ChatContext, Depends, Tool, Toolkit, on, tool

__all__ = ["BaseContext", "ChatContext", "Depends", "Tool", "Toolkit", "on", "tool"]
__path__, __getattr__ = as_package(__name__)
