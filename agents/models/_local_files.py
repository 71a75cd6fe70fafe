"""Models on this machine: found in a folder or fetched from the hub, and loaded once in a process."""

import asyncio
import json
import os
import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from fnmatch import fnmatch
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Generic, TypeVar

from covey.agents.models._model import ModelError
from covey.runtime._errors import DefinitionError, MissingExtra

T = TypeVar("T")
OnProgress = Callable[[int, int], None]
"""Called from another thread with the bytes downloaded so far and the total."""

_LISTING_SECONDS = 60
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def check_source(name: str, libraries: Sequence[str]) -> None:
    if not all(map(find_spec, [*libraries, "huggingface_hub"])):
        raise MissingExtra(f'The local model "{name}"', "local")
    if not _HUB_ID.fullmatch(name) and not (name and Path(name).expanduser().is_dir()):
        raise DefinitionError(f'The local model "{name}" is neither a folder nor a hub id, such as "owner/model".')


def locate(name: str, needed: Sequence[str], optional: Sequence[str], on_progress: OnProgress | None) -> Path:
    """The folder with a file for each `needed` pattern. The hub is asked only if its cache lacks one."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        cached = _cached(name)
        if cached and not _missing(cached, needed):
            return cached
        folder = _download(name, [*needed, *optional], on_progress)
    if missing := _missing(folder, needed):
        raise ModelError(f'The model "{name}" has no {" and no ".join(missing)}.', billed=False)
    return folder


def _cached(name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(name, "tokenizer.json")
    return Path(found).parent if isinstance(found, str) else None


def _missing(folder: Path, needed: Sequence[str]) -> list[str]:
    index = folder / "model.safetensors.index.json"
    if "*.safetensors" in needed and index.exists():
        needed = [*needed, *sorted(set(json.loads(index.read_bytes())["weight_map"].values()))]
    return [pattern for pattern in needed if not any(folder.glob(pattern))]


def _download(name: str, patterns: list[str], on_progress: OnProgress | None) -> Path:
    from huggingface_hub import hf_hub_download, model_info

    try:
        # Not `snapshot_download`, which lists the repository's tree: mirrors of the hub may not serve that.
        listed = [file.rfilename for file in model_info(name, timeout=_LISTING_SECONDS).siblings or ()]
        names = [each for each in listed if any(fnmatch(each, pattern) for pattern in patterns)]
        files = [hf_hub_download(name, each, dry_run=True) for each in names]
        wanted = [file for file in files if file.will_download]
        before, total = 0, sum(file.file_size or 0 for file in wanted)

        def report(done: int) -> None:
            if on_progress:
                on_progress(min(before + done, total), total)

        # The tokenizer comes last, so that a download that was interrupted is not taken for a whole one.
        for file in sorted(wanted, key=lambda file: file.filename == "tokenizer.json"):
            hf_hub_download(name, file.filename, tqdm_class=_progress_bar_class(report))
            before += file.file_size or 0
            report(0)
    except Exception as error:  # the hub, its HTTP client and its storage client share no base class
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise ModelError(
            f'Could not download "{name}" from Hugging Face: {reason}\n'
            "Check the name, the network and the free disk space. A folder that holds the model works without them.",
            billed=False,
        ) from error
    if folder := _cached(name):
        return folder
    raise ModelError(f'The model "{name}" has no tokenizer.json.', billed=False)


def _progress_bar_class(report: Callable[[int], None]) -> Any:
    """A progress bar class for the hub's client that reports its count and prints nothing."""
    from huggingface_hub.utils.tqdm import tqdm

    class Silent(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **{**options, "disable": True})  # type: ignore[no-untyped-call]
            self.done = options.get("initial", 0)

        def update(self, n: float | None = 1) -> None:
            self.done += n or 0
            report(int(self.done))

    return Silent


class LoadCache(Generic[T]):
    """Loads each named model once, and shares it among threads and event loops. A failed load is tried again."""

    def __init__(self, usable: Callable[[T], bool] = lambda _: True) -> None:
        self._usable = usable
        self._forget()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)  # threads and pipes do not serve a forked child

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._futures: dict[str, Future[T]] = {}

    async def get(self, name: str, load: Callable[[], T]) -> T:
        with self._lock:
            future = self._futures.get(name)
            if future is None or (future.done() and (future.exception() or not self._usable(future.result()))):
                future = self._futures[name] = Future()
                future.set_running_or_notify_cancel()  # so that one cancelled caller does not cancel the load
                threading.Thread(target=_fulfil, args=(future, load), name=f"covey-load-{name}", daemon=True).start()
        return future.result() if future.done() else await asyncio.wrap_future(future)


def _fulfil(future: Future[T], load: Callable[[], T]) -> None:
    try:
        future.set_result(load())
    except BaseException as error:
        future.set_exception(error)


def onnx_session(weights: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # idle threads would hold the cores
    return onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
