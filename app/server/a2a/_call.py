"""One JSON-RPC call: who makes it, and how it is refused."""

from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass

from a2a.server.context import ServerCallContext
from a2a.utils.errors import A2AError, InternalError, InvalidParamsError, TaskNotFoundError

from covey.server._access import Caller
from covey.server._http import Refused, log, refusal_for

_ABOUT_THE_PARAMETERS = (400, 404, 409)


@dataclass(slots=True)
class Call:
    """`api` is the URL of /v1. What is `held` is let go when the response ends, and a `refusal` sets its status."""

    caller: Caller
    api: str
    held: AsyncExitStack
    refusal: Refused | None = None


@contextmanager
def answering(context: ServerCallContext) -> Iterator[Call]:
    """Raise the block's errors as the protocol's. The SDK would send the text of any other to the caller."""
    call: Call = context.state["call"]
    try:
        yield call
    except A2AError:
        raise
    except Exception as error:
        refusal = refusal_for(error)
        if refusal.code == "unknown_run":
            raise TaskNotFoundError from None
        if refusal.status in _ABOUT_THE_PARAMETERS:
            raise InvalidParamsError(str(refusal), {"code": refusal.code}) from None
        if refusal.code == "server_error":
            log.exception("A2A request failed")
        call.refusal = refusal  # A2A has no error of its own for a caller's rights, for limits or for an outage.
        raise InternalError(str(refusal), {"code": refusal.code}) from None
