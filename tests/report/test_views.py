"""The parts of `view` that need no session: the budget, and the check of images."""

import random

import pytest

from cortex.code.definitions import Definition
from cortex.report.text import MAX_BYTES, MAX_LINES
from cortex.report.views.binary import image_kind, measure
from cortex.report.views.budget import Meter, lay_out
from cortex.report.views.directory import DirectoryMap
from cortex.report.views.notebook import Notebook
from cortex.report.views.source import Source, Span
from cortex.report.views.targets import TO_THE_END
from sample_images import ANIMATED_GIF, GIF, JPEG, LOSSLESS_WEBP, WEBP, png


def some_pieces(chance, name, meter):
    line = chance.choice(["", "x = 1", "語" * 40, "word " * 150])
    count = chance.choice([1, 5, 60, 900])
    if (kind := chance.random()) < 0.1:
        files = [f"d{number % 7}/e{number % 40}/f{number}.py" for number in range(count)]
        return [DirectoryMap(name, files, lambda: {file: ["name"] * 9 for file in files}, meter).piece()]
    if kind < 0.2:
        return [Notebook(name, [("code", [line] * chance.choice([1, 90]), [line])] * (count // 9), str, meter).piece()]
    starts = range(1, count - 8, chance.choice([10, 200]))
    found = [Definition(f"f{at}", "function", at, at + 8, f"def f{at}(a)", 0, 0, 0, 0, 0) for at in starts]
    source = Source(name, f"{line}\n" * count, lambda: found, str, meter)
    spots = [source.around(chance.randint(1, count), 4) for _ in range(chance.choice([1, 30]))]
    return source.pieces(chance.choice([[Span(1, TO_THE_END)], [Span(1, count)], spots]))


@pytest.mark.parametrize("limit", [500, 10_000, 50_000])
def test_the_text_always_fits_its_room(limit):
    chance, meter = random.Random(limit), Meter(limit)
    for _ in range(25):
        pieces = [one for n in range(chance.choice([1, 2, 12])) for one in some_pieces(chance, f"src/f{n}.py", meter)]
        room = chance.randint(0, meter.limit)
        text = lay_out(pieces, meter, room, chance.choice([0, 0, 2]))
        assert len(text) <= room
        assert len(text.encode()) <= MAX_BYTES * room / meter.limit
        assert text.count("\n") <= MAX_LINES * room / meter.limit
        assert text or room < 150


@pytest.mark.parametrize("image", [png(), JPEG, GIF, WEBP, LOSSLESS_WEBP], ids=range(5))
def test_an_image_is_measured_and_no_part_of_one_passes(image):
    kind = image_kind(image)
    assert measure(kind, image) == (3, 2, None)
    assert not any(measure(kind, image[:size]) for size in range(len(image)))


def test_a_changed_byte_in_a_png_is_found():
    image = png()
    assert not any(measure("PNG", image[:at] + bytes([image[at] ^ 1]) + image[at + 1 :]) for at in range(4, len(image)))


def test_an_animated_gif_gives_its_first_frame():
    assert measure("GIF", measure("GIF", ANIMATED_GIF)[2]) == (3, 2, None)


def test_text_that_starts_like_an_image_is_text():
    assert image_kind(b"GIF89a is the later version of the format.\n") is None
