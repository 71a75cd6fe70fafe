"""Where a chat's events go, as in `autogen.io`."""

from covey.classic._paths import as_package
from covey.classic._run_response import AsyncRunResponse, RunIterResponse, RunResponse
from covey.classic._streams import IOStream

__all__ = ["AsyncRunResponse", "IOStream", "RunIterResponse", "RunResponse"]
__path__, __getattr__ = as_package(__name__)
