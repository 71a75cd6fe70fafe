"""A quick embedder and real files for the tests of memory."""

import math
import re
import zlib
from collections.abc import Sequence
from pathlib import Path

from covey import Embedder, Price

REAL_EMBEDDER = "local:Xenova/all-MiniLM-L6-v2"


class WordEmbedder(Embedder):
    """Texts are alike as far as they share words. It does not see digits. `seen` is all that it has embedded."""

    def __init__(self, name: str = "words", dimensions: int = 256) -> None:
        self.name, self.dimensions = name, dimensions
        self.seen: list[str] = []

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        self.seen += texts
        return [self._vector(text) for text in texts]

    def _vector(self, text: str) -> list[float]:
        vector = [0.01] + [0.0] * (self.dimensions - 1)
        for word in set(re.findall(r"[a-z]{3,}", text.lower())):
            vector[zlib.crc32(word.encode()) % self.dimensions] += 1
        length = math.hypot(*vector)
        return [value / length for value in vector]


class PaidEmbedder(WordEmbedder):
    """A cent for each text."""

    price = Price(input=10_000, output=0)

    def input_bound(self, texts: Sequence[str]) -> int:
        return len(texts)


def write_pdf(path: Path, *pages: str, password: str | None = None) -> None:
    from pypdf import PdfWriter
    from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

    def dictionary(**items: object) -> DictionaryObject:
        named = {key: NameObject(value) if isinstance(value, str) else value for key, value in items.items()}
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in named.items()})

    writer = PdfWriter()
    for text in pages:
        page, stream = writer.add_blank_page(595, 842), DecodedStreamObject()
        stream.set_data(f"BT /F1 11 Tf 50 780 Td ({text}) Tj ET".encode())
        font = dictionary(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica")
        page[NameObject("/Resources")] = dictionary(Font=dictionary(F1=font))
        page.replace_contents(stream)
    if password:
        writer.encrypt(password, algorithm="RC4-128")
    writer.write(path)
