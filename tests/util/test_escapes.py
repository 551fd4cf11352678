import pytest

from cortex.session.headless import SessionOverrides
from cortex.util.escapes import without_overdrawn
from cortex.util.masking import MASK, Masker

TOKEN = "ghp_" + "a1B2" * 9
RED, RESET = "\x1b[31m", "\x1b[0m"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"{RED}{TOKEN}{RESET}", f"{RED}{MASK}{RESET}"),
        (f"a {RED}{TOKEN[:9]}{RESET}\x1b[K{TOKEN[9:]} b", f"a {RED}{MASK}{RESET} b"),
        (f"{TOKEN[:9]}\x1b]0;title\x07{TOKEN[9:]}", MASK),
        (f"\x1b]8;;https://x.test/?{TOKEN}\x07link", f"\x1b]8;;https://x.test/?{MASK}\x07link"),
        (f"a {TOKEN[:9]}#\b{TOKEN[9:]} b", f"a {MASK} b"),
        (f"x\b{TOKEN}", f"x\b{MASK}"),
        ("".join(f"{one}\b{one}" for one in TOKEN), f"g\b{MASK}"),
        (f"....{TOKEN[4:]}" + "\b" * 40 + TOKEN[:4], f"....{MASK}"),
        (TOKEN + "\b" * 20 + "\x1b[K", MASK + "\b" * 20 + "\x1b[K"),
        ("nothing secret\b\b", "nothing secret\b\b"),
        (f"{RED}nothing secret{RESET}", f"{RED}nothing secret{RESET}"),
    ],
)
def test_escape_sequences_hide_no_secret_from_the_mask(text, masked):
    assert Masker({}).mask(text) == masked


def test_nor_do_they_hide_an_agents_named_secret(monkeypatch):
    monkeypatch.setenv("PHRASE", "open sesame")
    assert SessionOverrides(None, ("PHRASE",)).hide(f"{RED}open{RESET} sesame!") == f"{RED}{MASK}{RESET}!"
    assert SessionOverrides(None, ("PHRASE",)).hide("open_\b sesame!") == f"{MASK}!"


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("1%\r50%\r100%\ndone\r\n", "100%\ndone\n"),
        ("1%\r50%\r", "50%\r"),
        ("1%\x1b[1G50%\r\x1b[K\n", "50%\n"),
        (f"{RED}1%\r2%\r{RESET}\n", f"{RED}2%{RESET}\n"),
        ("b\bc", "c"),
        ("wait |\b/\b-\b\\\bdone\n", "wait done\n"),
        ("abc\b\bX\nabc\b\b", "aXc\nabc\b\b"),
        ("a\n\b\bb\r\bc", "a\nc"),
        ("at 100%\b\b\b\b\x1b[K5%", "at 5%"),
        (f"a{RED}|{RESET}\b{RED}/{RESET}\n", f"a{RED}{RESET}{RED}/{RESET}\n"),
        ("a 🌑\b\b🌒\b\bok", "a ok"),
    ],
)
def test_a_progress_bar_keeps_its_last_state(text, left):
    assert without_overdrawn(text) == left
