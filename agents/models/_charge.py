"""What a call to an embedder or a speech model costs, and who pays for it."""

import inspect
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, Protocol, TypeVar

from covey.agents.core._usage import Usage, dollars
from covey.agents.models._model import ModelError
from covey.agents.models._price import Price
from covey.runtime._events import Amounts
from covey.runtime._log import get_logger

T = TypeVar("T")


class Charge:
    """The cost of one attempt, in dollars only. It is the `most` picodollars, as an estimate, until it is settled.

    A charge with a `price` is settled on the tokens that the vendor reports. One with none was known in advance.
    """

    def __init__(self, model: str, most: int, price: Price | None = None) -> None:
        self.model, self.most, self._price = model, most, price
        self.spent: Amounts = {"usd": most, "estimated": 1}

    async def metering(self, call: Callable[[], Awaitable[T]]) -> T:
        """Make the call, and settle by how it ends."""
        try:
            value = await call()
        except ModelError as error:
            if error.usage is not None:
                self.report(error.usage)
            elif not error.billed:
                self.spent = {}
            raise
        if self._price is None:
            self.spent = {"usd": self.most}
        return value

    def report(self, usage: Usage) -> None:
        if self._price is None:
            return
        self.spent = {"usd": (cost := self._price.cost(usage))}
        if cost > self.most:
            excess = f"${dollars(cost - self.most):f}"
            get_logger("models").warning("billed more than was reserved", model=self.model, excess=excess)


class Payer(Protocol):
    async def pay(self, charge: Charge, call: Callable[[], Awaitable[T]]) -> T:
        """Reserve `charge`, make the call and settle. Raises `BudgetExceeded` instead if it does not fit."""


payer: ContextVar[Payer | None] = ContextVar("payer", default=None)
"""Who pays for the calls made here. Nobody does outside a run, or inside a call that is already paid for."""


def charge_calls_of(cls: type, name: str, estimate: Callable[[Any, Any], Charge | None]) -> None:
    """Wrap a method that users both write and call. `estimate` gets the instance and the first argument."""
    method = inspect.getattr_static(cls, name)
    if not inspect.isfunction(method) or vars(method).keys() & {"__isabstractmethod__", "_is_charged"}:
        return
    first = "".join(list(inspect.signature(method).parameters)[1:2])

    @wraps(method)
    async def charged(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        call = partial(method, self, *args, **kwargs)
        if (who := payer.get()) and (charge := estimate(self, args[0] if args else kwargs.get(first))):
            return await who.pay(charge, call)
        return await call()

    vars(charged)["_is_charged"] = True
    setattr(cls, name, charged)
