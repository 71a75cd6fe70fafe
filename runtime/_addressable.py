"""How agents and teams, of which the runtime knows nothing, are hosted, addressed and subscribed through it."""

from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypeVar

from covey.runtime.actors._topics import Subscription

R = TypeVar("R", covariant=True)


class Hostable(Protocol):
    """Something that knows how to host itself."""

    @property
    def __host__(self) -> Callable[..., Coroutine[Any, Any, object]]: ...


class Addressable(Protocol[R]):
    """Something that has addresses of its own kind."""

    def __ref__(self, runtime: Any, key: str, **options: Any) -> R: ...


class Subscriber(Protocol):
    """Such an address, which knows how to subscribe itself."""

    async def __subscribe__(
        self, pattern: str, group: str | None, durable: bool, backlog: int | None
    ) -> Subscription: ...
