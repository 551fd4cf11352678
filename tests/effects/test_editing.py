import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortex.effects.editing import edit, encode_like
from cortex_sdk.text import decode

SAVED_AS = [
    ("utf-8", b""),
    ("utf-8", codecs.BOM_UTF8),
    ("utf-16-le", codecs.BOM_UTF16_LE),
    ("utf-16-be", codecs.BOM_UTF16_BE),
    ("utf-16-le", b""),
    ("utf-32-be", codecs.BOM_UTF32_BE),
    ("cp1252", b""),
]


def refusal(data, old, new="x"):
    with pytest.raises(ValueError) as caught:
        edit(data, old, new, False, "a.py")
    return str(caught.value)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("codec", "mark"), SAVED_AS)
def test_an_edit_keeps_encoding_mark_and_line_ends(codec, mark, end):
    def saved(text):
        return mark + text.replace("\n", end).encode(codec)

    edited = edit(saved("café\none\ntwo\nend"), "one\ntwo", "ü\nv\nw", False, "f")
    assert edited == (saved("café\nü\nv\nw\nend"), 1)


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\nc\r\n", "b", "x\ny", b"a\r\nx\ny\nc\r\n"),
        (b"a\r\nb\nc\r\n", "c", "x\ny", b"a\r\nb\nx\r\ny\r\n"),
        (b"a\nb\r\nc", "c", "x\ny", b"a\nb\r\nx\r\ny"),
        (b"a\r\nb\nc\r\n", "a\nb\nc", "1\n2\n3", b"1\r\n2\n3\r\n"),
        (b"a\r\nb\nc\r\n", "\nb", "", b"a\nc\r\n"),
        (b"a\r\nb\r\n", "a\r\nb", "x\ny", b"x\r\ny\r\n"),
        (b"a\nb\n", "a\r\nb", "x\r\ny", b"x\ny\n"),
        (b"a\rb\nc\n", "c", "d", b"a\rb\nd\n"),
        (b"one line", "one ", "two\n", b"two\nline"),
    ],
)
def test_mixed_line_ends_stay_as_they_are(before, old, new, after):
    assert edit(before, old, new, False, "f") == (after, 1)


@pytest.mark.parametrize(("old", "new"), [("\r\n", "\n"), ("\r", "")])
def test_an_edit_that_is_about_line_ends_changes_them(old, new):
    assert edit(b"a\r\nb\r\nc\n", old, new, True, "f") == (b"a\nb\nc\n", 2)


@given(
    st.lists(st.sampled_from(["a", "b", "\n", "\r\n"]), max_size=30).map("".join),
    st.text("ab\n", min_size=1, max_size=3),
    st.text("xy\n", max_size=4),
)
def test_replacing_agrees_with_str_replace_up_to_line_ends(text, old, new):
    plain = text.replace("\r\n", "\n")
    if old not in plain:
        assert "not found" in refusal(text.encode(), old)
        return
    data, count = edit(text.encode(), old, new, True, "f")
    assert (data.decode().replace("\r\n", "\n"), count) == (plain.replace(old, new), plain.count(old))
    assert edit(text.encode(), old, old, True, "f")[0] == text.encode()


def test_stray_bytes_survive_and_can_be_matched_as_they_read():
    data = codecs.BOM_UTF8 + "é → ü\n".encode() + b"caf\xe9 \xff\n"
    assert edit(data, "café", "tea", False, "f")[0] == data.replace(b"caf\xe9", b"tea")


def test_an_ascii_file_that_declares_an_encoding_gets_it():
    assert edit(b"# coding: latin-1\nx", "x", "é", False, "f")[0] == b"# coding: latin-1\n\xe9"


def test_ambiguous_text_gives_the_line_numbers():
    assert "occurs 3 times in a.py, at lines 1, 3, 4." in refusal(b"x = 1\r\ny\r\nx = 1\r\nx = 1", "x = 1")
    assert "occurs 2 times" in refusal(b"aaa", "aa")
    assert "occurs 100000 times" in (message := refusal(b"x\n" * 100_000, "x"))
    assert len(message) < 300


@pytest.mark.parametrize(
    "old", ["def total(items):\n  return sum(items)", "def totl(items):", "def total(things):\n    return sum(things)"]
)
def test_missing_text_shows_the_nearest_lines(old):
    filler = "".join(f"def other_{number}(values):\n    return None\n" for number in range(50_000))
    message = refusal(f"{filler}def total(items):\n    return sum(items)\n{filler}".encode(), old)
    assert "100001 | def total(items):" in message
    assert len(message) < 500


def test_missing_text_in_one_huge_line_gives_a_short_message():
    assert len(refusal(b"var alpha=1;" * 500_000, "var alpha = 1;")) < 500


@pytest.mark.parametrize(
    ("data", "old", "new", "message"),
    [
        (b"abc", "", "x", "is empty"),
        (b"", "abc", "x", "not found in a.py"),
        (b"abc", "something else", "x", "nor anything like it"),
        (b"\0\1\2abc", "abc", "x", "binary"),
        (b"caf\xe9", "caf", "→", "cp1252, which cannot hold '→'"),
        ("ab".encode("utf-16") + b"c", "a", "x", "not valid utf-16-le"),
    ],
)
def test_other_refusals_name_their_cause(data, old, new, message):
    assert message in refusal(data, old, new)


@pytest.mark.parametrize(("codec", "mark"), SAVED_AS)
def test_writing_and_appending_follow_the_file(codec, mark):
    existing = mark + "café au lait\r\n".encode(codec)
    assert encode_like(existing, decode(existing, "f"), "f", appending=False) == existing
    assert encode_like(existing, "thé\n", "f", appending=True) == "thé\n".encode(codec)


def test_a_mark_is_never_doubled():
    assert encode_like(codecs.BOM_UTF8 + b"a", "\ufeffb", "f", appending=False) == codecs.BOM_UTF8 + b"b"


@pytest.mark.parametrize(
    ("existing", "text"),
    [
        (b"", "é"),
        (b"ascii", "é"),
        (b"\0\1\2\3", "é"),
        pytest.param(b"a" * 65535 + "é".encode()[:1], "é", id="cut-inside-a-character"),
        (b"# coding: latin-1\ncaf\xe9 noir", "# coding: utf-8\ncafé"),
    ],
)
def test_otherwise_a_file_is_written_as_utf8(existing, text):
    assert encode_like(existing, text, "f", appending=False, cut=len(existing) > 1000) == text.encode()


def test_a_legacy_file_whose_last_byte_is_its_only_accent():
    assert encode_like(b"caf\xe9", " thé", "f", appending=True) == b" th\xe9"


def test_appending_what_the_encoding_cannot_hold_is_refused():
    with pytest.raises(ValueError, match="cannot hold '→'"):
        encode_like(b"caf\xe9\n", "→", "f", appending=True)
