"""An actor whose state is in the store."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial, wraps
from typing import Any, ClassVar, Generic, TypeVar, get_args, get_origin
from urllib.parse import quote

from covey.runtime._errors import DefinitionError, LeaseLost, StoreError, WireError
from covey.runtime.actors._actor import Actor
from covey.runtime.actors._behaviour import Handler
from covey.runtime.cluster._codec import decode, encode
from covey.runtime.durable._ownership import Ownership

S = TypeVar("S")


class DurableActor(Actor, Generic[S]):
    """An actor whose `state`, a pydantic model or dataclass with defaults, is saved before each reply.

    A handler that raises leaves the state as it was. One node at a time owns the actor, and when that node dies the
    next message starts it on another, from what was saved.
    """

    state: S
    """What the actor keeps. Change it in a handler, in place or by assignment."""
    __state_type__: ClassVar[Any] = None

    def __init_subclass__(cls, **settings: Any) -> None:
        super().__init_subclass__(**settings)
        for base in vars(cls).get("__orig_bases__", ()):
            origin = get_origin(base)
            if isinstance(origin, type) and issubclass(origin, DurableActor) and origin.__state_type__ is None:
                cls.__state_type__ = next((each for each in get_args(base) if not isinstance(each, TypeVar)), None)
        cls.__behaviour__.starts = cls.__behaviour__.stops = True
        cls.__behaviour__.adapt = _durably

    async def __activate__(self) -> None:
        self.__persistence__ = Persistence(self)
        try:
            await self.__persistence__.transact(self.on_start)
        except Exception:
            await self.__persistence__.release()
            raise

    async def __deactivate__(self) -> None:
        try:
            await self.on_stop()
            if self.__persistence__.current:
                await self.__persistence__.save()
        finally:
            await self.__persistence__.release()


def _durably(handler: Handler) -> Handler:
    function = handler.function
    if handler.concurrent:
        raise DefinitionError(
            f"Handler {function.__qualname__} cannot be concurrent: a durable actor saves one change at a time."
        )

    @wraps(function)
    async def handle(actor: DurableActor[Any], message: object) -> Any:
        return await actor.__persistence__.transact(partial(function, actor, message))

    return Handler(handle, cancellable=handler.cancellable)


class Persistence:
    """Loads and saves one durable actor's state. `current` is true while the copy in memory can be trusted."""

    def __init__(self, actor: DurableActor[Any]) -> None:
        name, ref = type(actor).__name__, actor.ref
        if actor.__state_type__ is None:
            raise DefinitionError(f"Say what {name} keeps, as in: class {name}(DurableActor[MyState])")
        if not ref.kind and ref.key.startswith(f"{name}#"):
            raise DefinitionError(f"A {name} needs a lasting address. Host it, or spawn it with name=.")
        self._actor, self._type = actor, actor.__state_type__
        self._key = f"actor/{quote(ref.kind or name, safe=':')}/{quote(ref.key, errors='surrogatepass')}"
        self._ownership = actor.runtime.service(Ownership)
        self._number, self._term, self._saved = 0, -1, b""

    @property
    def current(self) -> bool:
        return self._ownership.holds(self._term)

    async def transact(self, work: Callable[[], Awaitable[Any]]) -> Any:
        try:
            if not self.current:
                await self._load()
            try:
                result = await work()
                await self.save()
            except BaseException:
                self._actor.state = self._read(self._saved)
                raise
        except LeaseLost:
            if not self.current:  # Stop, so that later messages are routed to the new owner.
                await self._actor.ref.stop()
            raise
        return result

    async def _load(self) -> None:
        while not self.current:
            term = self._ownership.term
            self._number, saved = await self._ownership.claim(self._key)
            if saved is None:
                try:
                    saved = encode(self._type(), self._type)
                except (TypeError, ValueError) as error:
                    raise DefinitionError(f"Give every field of {self._type.__name__} a default. {error}") from None
            self._actor.state = self._read(saved)
            self._saved, self._term = saved, term

    def _read(self, body: bytes) -> Any:
        try:
            return decode(body, self._type, self._actor.ref._system)
        except WireError as error:
            raise StoreError(
                f"The state of {self._actor.ref} does not fit its class, and what was saved is unchanged. "
                f"A field added since it was saved needs a default. {error}"
            ) from None

    async def save(self) -> None:
        body = encode(self._actor.state, self._type)
        if body == self._saved and self.current:
            return
        self._read(body)  # Raises if the state could not be loaded again.
        # If the write is interrupted nobody knows whether it happened, so the next message loads afresh.
        term, self._term = self._term, -1
        await self._ownership.write(self._key, self._number, state=body)
        self._saved, self._term = body, term

    async def release(self) -> None:
        self._term = -1
        if self._number and not self._actor.ref._system.closing:
            with suppress(LeaseLost):
                await self._ownership.write(self._key, self._number, owner=None)
