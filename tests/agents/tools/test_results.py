import itertools
from datetime import datetime
from decimal import Decimal

import numpy
import pytest
from pydantic import BaseModel

from covey import Media
from covey.agents.tools._results import MAX_CHARACTERS, cut, render


class Order(BaseModel):
    city: str


def looped():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (None, "(no result)"),
        (b"caf\xc3\xa9", "café"),
        ("café".encode("utf-16"), "café"),
        (b"\x1b[32mok\x1b[0m", "\x1b[32mok\x1b[0m"),
        (b"\xff\xd8\xff", "[3 bytes of binary data]"),
        (datetime(2030, 1, 2, 3, 4), "2030-01-02T03:04:00"),
        (Order(city="Tromsø"), '{"city":"Tromsø"}'),
        ({"due": Decimal("1.10"), "paid": False}, '{"due":"1.10","paid":false}'),
        (iter([1, 2]), "[1,2]"),
        ("half \ud800", "half ?"),
    ],
)
def test_a_result_becomes_text(value, text):
    whole, media = render(value)
    assert (cut(whole), media) == (text, ())


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({numpy.int64(1): numpy.uint8(2), "late": numpy.bool_(True)}, '{"1":2,"late":true}'),
        (numpy.array([[0.1], [numpy.nan]], numpy.float32), '[[0.1],["NaN"]]'),
        (numpy.longdouble(1.5), "1.5"),
        (numpy.array(["2030-01-02"], "datetime64[ns]"), '["2030-01-02T00:00:00.000000000"]'),
        (numpy.ma.array([1, 2], mask=[False, True]), "[1,null]"),
        (numpy.array([Decimal("1.10"), numpy.int8(1)], object), '["1.10",1]'),
        (numpy.ones(2000, int), f"[{','.join('1' * 2000)}]"),
    ],
    ids=range(7),
)
def test_numpy_values_become_json_whole(value, text):
    assert render(value) == (text, ())


@pytest.mark.parametrize("value", [object(), looped(), {object(): 1}, ["\ud800"]], ids=range(4))
def test_a_result_with_no_json_form_is_still_shown(value):
    assert render(value)[0].encode()


@pytest.mark.parametrize("value", ["x" * 5_000_000, itertools.count()], ids=["5 MB", "endless"])
def test_a_long_result_is_cut_with_a_notice(value):
    kept, notice = cut(render(value)[0]).rsplit("\n", 1)
    assert len(kept) == MAX_CHARACTERS
    assert notice.startswith("[Cut: these are the first 50,000 of")


def test_media_goes_beside_the_text():
    chart = Media(b"\x89PNG", "image/png", "sales.png")
    assert render(["Sales rose.", chart]) == ("Sales rose.\n[image/png: sales.png]", (chart,))
