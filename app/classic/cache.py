"""A cache of model replies, as in `autogen.cache`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NoReturn, Self
from urllib.parse import quote

from covey.agents.models._cache import ResponseCache
from covey.classic._checks import instance_of, only_keys
from covey.classic._paths import as_package
from covey.runtime._errors import DefinitionError

__all__ = ["Cache"]
__path__, __getattr__ = as_package(__name__)

_open: ContextVar[tuple["Cache", ...]] = ContextVar("covey.classic.caches", default=())


class Cache:
    """Answers a repeated request from disk, in the chat that is given it as `cache=` or inside its `with` block."""

    def __init__(self, config: dict[str, Any]) -> None:
        only_keys("a Cache's config", config, ["cache_seed", "cache_path_root"])
        seed = quote(str(config.get("cache_seed", 42)), safe="").replace(".", "%2E")
        self._replies = ResponseCache(Path(config.get("cache_path_root", ".cache"), "covey", seed))

    @staticmethod
    def disk(cache_seed: int | str = 42, cache_path_root: str | os.PathLike[str] = ".cache") -> "Cache":
        """Caches with the same seed and root share their replies."""
        return Cache({"cache_seed": cache_seed, "cache_path_root": cache_path_root})

    @staticmethod
    def redis(*arguments: Any, **options: Any) -> NoReturn:
        raise DefinitionError("covey.classic keeps replies only on disk. Use Cache.disk(), which processes can share.")

    cosmos_db = redis

    def close(self) -> None:
        """No file stays open between replies, so there is nothing to close."""

    def __enter__(self) -> Self:
        _open.set((*_open.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _open.set(_open.get()[:-1])


def current_cache() -> Cache | None:
    return next(reversed(_open.get()), None)


@contextmanager
def using_cache(cache: Cache | None) -> Iterator[None]:
    if cache is None:
        yield
    else:
        with instance_of("cache", cache, Cache):
            yield
