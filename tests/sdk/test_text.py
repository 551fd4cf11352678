import codecs
import gzip
import random
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortex_sdk.text import decode, detect, excerpt

WESTERN = "Café “Zoë” costs 5 €\r\nnaïve façade\n"
SAVED_AS = [
    ("utf-8", b""),
    ("utf-8", codecs.BOM_UTF8),
    ("utf-16-le", codecs.BOM_UTF16_LE),
    ("utf-16-be", codecs.BOM_UTF16_BE),
    ("utf-16-le", b""),
    ("utf-16-be", b""),
    ("utf-32-le", codecs.BOM_UTF32_LE),
    ("utf-32-be", codecs.BOM_UTF32_BE),
    ("utf-32-le", b""),
    ("utf-32-be", b""),
    ("cp1252", b""),
]


@pytest.mark.parametrize(("codec", "mark"), SAVED_AS)
def test_text_reads_the_same_however_it_was_saved(codec, mark):
    assert decode(mark + WESTERN.encode(codec), "f") == WESTERN


@pytest.mark.parametrize("text", ["привет, мир\n", "名前 = 1\n住所 = 2\n", "smile 😀 please\n"])
@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be"])
def test_utf16_without_a_mark_in_other_scripts(text, codec):
    assert decode(text.encode(codec), "f") == text


@pytest.mark.parametrize(
    ("text", "codec"),
    [
        ("#!/usr/bin/python\n# -*- coding: koi8-r -*-\nname = 'Иван'\n", "koi8-r"),
        ('<?xml version="1.0" encoding="Shift_JIS"?>\n<a>表示</a>', "shift_jis"),
        ('<!doctype html>\n<html><meta charset="windows-1250"><p>Łódź', "cp1250"),
        ("# coding: no-such-thing\ncafé", "cp1252"),
        ("# coding: rot13\ncafé", "cp1252"),
        ("# coding: utf-16\ncafé", "cp1252"),
        ("# coding: utf-8\ncafé", "cp1252"),
        ("# coding: latin-1\ncafé", "utf-8"),
    ],
)
def test_a_declared_encoding_is_believed_where_it_can_be_true(text, codec):
    assert decode(text.encode(codec), "f") == text


def test_a_stray_byte_does_not_garble_the_rest_of_a_utf8_file():
    assert decode("é → ü\n".encode() + b"caf\xe9\n", "f") == "é → ü\ncafé\n"


def test_bytes_that_windows_leaves_undefined_are_read():
    assert decode(b"caf\xe9 \x81", "f") == "café \x81"


def test_damaged_utf16_is_still_read():
    assert decode("ab".encode("utf-16") + b"c", "f") == "ab\ufffd"


@pytest.mark.parametrize(
    "data",
    [
        b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
        gzip.compress(b"hello" * 50, mtime=0),
        bytes(100),
        bytes(range(256)),
        b"abc\0def\0",
        b"needle\0\x01\x02\n",
        struct.pack("<50I", *range(50)),
        random.Random(1).randbytes(3000).replace(b"\0", b"\x01"),
        b"\xff\xfe" + bytes(range(256)) + bytes(4),
    ],
)
def test_a_binary_points_to_read_bytes(data):
    with pytest.raises(ValueError, match=r"logo\.png is a binary.*fs\.read_bytes"):
        decode(data, "logo.png")


@given(st.binary(max_size=60), st.sampled_from([b"", codecs.BOM_UTF8, b"plain text "]))
def test_whatever_reads_as_text_can_be_written_back_unchanged(data, start):
    data = start + data
    if (encoding := detect(data)) and encoding.unit == 1:
        assert encoding.mark + encoding.encode(encoding.exact(data)) == data
        assert len(decode(data, "f")) == len(encoding.exact(data))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("start", "stop", "expected"),
    [
        (None, None, "abc"),
        (2, None, "bc"),
        (None, 2, "ab"),
        (2, 2, "b"),
        (3, 99, "c"),
        (4, None, ""),
        (10**12, None, ""),
    ],
)
def test_lines_count_from_one_and_include_both_ends(end, start, stop, expected):
    data = "".join(letter + end for letter in "abc").encode("utf-16")
    assert excerpt(data, "f", start, stop, None) == "".join(letter + end for letter in expected)


def test_only_line_ends_end_lines():
    assert excerpt("a\fb\u2028c\rd\ne".encode(), "f", 2, None, None) == "e"


def test_lines_deep_in_a_large_file():
    data = "".join(f"line {number}\n" for number in range(1, 50_001)).encode()
    assert excerpt(data, "f", 49_999, 49_999, None) == "line 49999\n"


@pytest.mark.parametrize(("most", "expected"), [(0, ""), (1, "a"), (2, "a"), (3, "aé"), (6, "aé"), (7, "aé😀")])
def test_max_bytes_never_splits_a_character(most, expected):
    assert excerpt("aé😀".encode(), "f", None, None, most) == expected


@pytest.mark.parametrize("codec", ["utf-8", "utf-16", "utf-16-le", "utf-32"])
def test_a_beginning_that_stops_inside_a_character(codec):
    assert excerpt("plain text 😀".encode(codec)[:-1], "f", None, None, 99, cut=True) == "plain text "


@pytest.mark.parametrize(
    ("numbers", "message"),
    [
        ((0, None, None), "start_line must be a whole number from 1 up, not 0"),
        ((None, -1, None), "end_line must be"),
        (("2", None, None), "not '2'"),
        ((None, None, -5), "max_bytes must be"),
        ((5, 2, None), r"end_line \(2\) lies before start_line \(5\)"),
    ],
)
def test_bad_numbers_are_named(numbers, message):
    with pytest.raises(ValueError, match=message):
        excerpt(b"a\n", "f", *numbers)
