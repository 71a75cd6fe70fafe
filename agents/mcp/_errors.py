"""The error of the MCP client."""

from covey.runtime._errors import CoveyError


class MCPUnavailable(CoveyError):
    """An MCP server could not be reached, gave no access, or was lost during a request."""
