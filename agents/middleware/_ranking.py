"""Ranking a few thousand short texts in memory, by their words and by their meaning."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import mul

from covey.agents.core._words import COMMON, words

_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75
"""BM25's usual k1 and b."""


class KeywordIndex:
    """Scores texts by BM25."""

    def __init__(self, texts: Sequence[str]) -> None:
        counts = [Counter(_terms(text)) for text in texts]
        average = sum(each.total() for each in counts) / max(1, len(counts)) or 1
        self._size = len(texts)
        self._weights: dict[str, dict[int, float]] = defaultdict(dict)
        for at, terms in enumerate(counts):
            damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * terms.total() / average)
            for term, times in terms.items():
                self._weights[term][at] = times / (times + damping)

    def scores(self, query: str) -> list[float]:
        """One for each text. The best match has 1, and a text that shares no word with the query has 0."""
        scores = [0.0] * self._size
        for term in dict.fromkeys(_terms(query)):
            weights = self._weights.get(term, {})
            rarity = math.log(1 + (self._size - len(weights) + 0.5) / (len(weights) + 0.5))
            for at, weight in weights.items():
                scores[at] += rarity * weight
        return _scaled(scores)


def similarities(vectors: Sequence["array[float]"], query: Sequence[float]) -> list[float]:
    """One for each vector, where the nearest has 1."""
    return _scaled([sum(map(mul, vector, query)) for vector in vectors])


def _terms(text: str) -> list[str]:
    """An English plural counts as its singular."""
    return [word.removesuffix("s") if len(word) > 3 else word for word in words(text) if word not in COMMON]


def _scaled(scores: list[float]) -> list[float]:
    best = max(scores, default=0.0)
    return [score / best for score in scores] if best > 0 else scores
