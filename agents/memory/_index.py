"""Hybrid search of one shelf: keyword scores and vector similarity, blended."""

import asyncio
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, replace

from covey.agents.core._words import codes, keywords
from covey.agents.memory._entry import EmbedderChanged, Entry, Hit, storable
from covey.agents.memory._table import Embedded, Table, Vector
from covey.agents.models._embedder import Embedder

MAX_QUERY = 4_000
MAX_HITS = 1_000
BATCH = 256
_CANDIDATES = 50


@dataclass(frozen=True, slots=True)
class Index:
    name: str
    table: Table
    embedder: Embedder
    keyword_weight: float

    async def embed(self, entries: Sequence[Entry]) -> list[Embedded]:
        vectors = await self.vectors([entry.text for entry in entries])
        return [
            Embedded(entry, signature(self.embedder, vector), vector)
            for entry, vector in zip(entries, vectors, strict=True)
        ]

    async def vectors(self, texts: Sequence[str]) -> list[Vector]:
        """Embed texts, and refuse if the result cannot be compared with what is stored."""
        vectors = await embed(self.embedder, texts)
        if vectors:
            current = signature(self.embedder, vectors[0])
            if others := await self.table.embedders() - {current}:
                raise EmbedderChanged(
                    f'"{self.name}" was embedded with {min(others)}, but its embedder is now {current}. '
                    "Go back to the old one, or convert what is stored with its `reembed(runtime)`."
                )
        return vectors

    async def search(self, query: str, limit: int) -> "tuple[list[Hit], Vector | None]":
        """At least the best `limit` entries, best first, and the query's vector if it was needed."""
        if not 1 <= limit <= MAX_HITS:
            raise ValueError(f"A search's limit is from 1 to {MAX_HITS}, not {limit}.")
        query = storable(query.strip()[:MAX_QUERY])
        if not query or not await self.table.embedders():
            return [], None
        [vector] = await self.vectors([query])
        weight, wanted = self.keyword_weight, max(limit, _CANDIDATES)
        near, matches = await asyncio.gather(
            self._nearest(vector, wanted), self._keyword_scores(query if weight > 0 else "", wanted)
        )
        # Scores are blended, not ranks: the one entry that has a rare word should stand well clear of the next.
        hits = [
            replace(hit, score=(1 - weight) * hit.similarity + weight * matches.get(hit.id, 0.0))
            for hit in await self.table.compare({*near, *matches}, vector)
        ]
        return sorted(hits, key=lambda hit: (-hit.score, -hit.updated, hit.id)), vector

    async def _nearest(self, vector: Vector, limit: int) -> list[str]:
        return await self.table.nearest(vector, limit) if self.keyword_weight < 1 else []

    async def _keyword_scores(self, query: str, limit: int) -> dict[str, float]:
        """The best match scores 1. Matching a code, such as an order number, adds a bonus: embeddings miss those."""
        scores = await self._scaled_matches(keywords(query), limit)
        with_codes = await self._scaled_matches(codes(query), limit)
        for id, score in with_codes.items():
            scores[id] = scores.get(id, 0.0) + 2 * score / len(with_codes) ** 0.5
        return scores

    async def _scaled_matches(self, words: Sequence[str], limit: int) -> dict[str, float]:
        scores = await self.table.matching(words, limit) if words else {}
        best = max(scores.values(), default=1.0)
        return {id: score / best for id, score in scores.items()}


async def embed(embedder: Embedder, texts: Sequence[str]) -> list[Vector]:
    vectors: list[Vector] = []
    for start in range(0, len(texts), BATCH):
        vectors += [array("f", vector) for vector in await embedder.embed(texts[start : start + BATCH])]
    return vectors


def signature(embedder: Embedder, vector: Vector) -> str:
    """The embedder's name and dimensions, stored with each vector. Only vectors with equal signatures compare."""
    return f"{embedder.name} ({len(vector)} dimensions)"
