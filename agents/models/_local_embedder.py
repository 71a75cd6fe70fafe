"""Sentence embeddings on this machine, with ONNX Runtime."""

import json
from collections.abc import Sequence
from pathlib import Path

import anyio.to_thread

from covey.agents.models._embedder import Embedder
from covey.agents.models._local_files import LoadCache, OnProgress, check_source, locate, onnx_session
from covey.agents.models._model import ModelError

_WEIGHTS = "onnx/model.onnx"
_POOLING = "1_Pooling/config.json"
_MAX_TOKENS = 512
_BATCH = 32


class LocalEmbedder(Embedder):
    """A sentence-transformers model in ONNX form, named by hub id or folder. It reads a text's first 512 tokens."""

    def __init__(self, name: str = "Xenova/all-MiniLM-L6-v2") -> None:
        self.name = name
        self._checked = False

    def check(self) -> None:
        if not self._checked:
            check_source(self.name, ["onnxruntime", "tokenizers", "numpy"])
            self._checked = True

    async def load(self, on_progress: OnProgress | None = None) -> None:
        """Download and load now, not on first use. `on_progress(done, total)` counts bytes, from another thread."""
        await self._encoder(on_progress)

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        """One vector for each text. The first call loads the model, and downloads it if need be."""
        if isinstance(texts, str):
            raise TypeError("embed takes a list of texts. For one text, write embed([text]).")
        encoder = await self._encoder()
        # A batch is padded to its longest text, so texts of like length go together.
        order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        vectors: dict[int, list[float]] = {}
        for start in range(0, len(order), _BATCH):
            batch = order[start : start + _BATCH]
            encoded = await anyio.to_thread.run_sync(encoder.encode, [texts[index] for index in batch])
            vectors.update(zip(batch, encoded, strict=True))
        return [vectors[index] for index in range(len(texts))]

    async def _encoder(self, on_progress: OnProgress | None = None) -> "_Encoder":
        self.check()
        needed, optional = [_WEIGHTS, "tokenizer.json"], [f"{_WEIGHTS}_data", _POOLING]
        return await _ENCODERS.get(
            self.name, lambda: _Encoder(self.name, locate(self.name, needed, optional, on_progress))
        )

    def __repr__(self) -> str:
        return f"LocalEmbedder({self.name!r})"


class _Encoder:
    def __init__(self, name: str, folder: Path) -> None:
        from tokenizers import Padding, Tokenizer, Truncation

        try:
            self._tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
            self._session = onnx_session(folder / _WEIGHTS)
        except Exception as error:  # ONNX Runtime's errors have no base of their own
            raise ModelError(f'Could not load the model "{name}" from {folder}: {error}', billed=False) from error
        self._padding, self._truncation = Padding(), Truncation(_MAX_TOKENS)
        self._inputs = [item.name for item in self._session.get_inputs()]
        pooling = folder / _POOLING
        self._first_token = pooling.exists() and json.loads(pooling.read_bytes()).get("pooling_mode_cls_token", False)

    def encode(self, texts: list[str]) -> list[list[float]]:
        import numpy as np

        texts = [text[: 16 * _MAX_TOKENS].encode(errors="replace").decode() for text in texts]
        rows = self._tokenizer.encode_batch(texts, padding=self._padding, truncation=self._truncation)
        ids = np.array([row.ids for row in rows], np.int64)
        mask = np.array([row.attention_mask for row in rows], np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        pooled = self._session.run(None, {name: inputs[name] for name in self._inputs})[0]
        if pooled.ndim == 3:
            pooled = pooled[:, 0] if self._first_token else (pooled * mask[:, :, None]).sum(axis=1)
        vectors: list[list[float]] = (pooled / np.linalg.norm(pooled, axis=1, keepdims=True).clip(1e-12)).tolist()
        return vectors


_ENCODERS: LoadCache[_Encoder] = LoadCache()
