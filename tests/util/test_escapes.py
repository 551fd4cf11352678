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
        (f"{RED}nothing secret{RESET}", f"{RED}nothing secret{RESET}"),
    ],
)
def test_escape_sequences_hide_no_secret_from_the_mask(text, masked):
    assert Masker({}).mask(text) == masked


def test_nor_do_they_hide_an_agents_named_secret(monkeypatch):
    monkeypatch.setenv("PHRASE", "open sesame")
    assert SessionOverrides(None, ("PHRASE",)).hide(f"{RED}open{RESET} sesame!") == f"{RED}{MASK}{RESET}!"


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("1%\r50%\r100%\ndone\r\n", "100%\ndone\n"),
        ("1%\r50%\r", "50%\r"),
        ("1%\x1b[1G50%\r\x1b[K\n", "50%\n"),
        (f"{RED}1%\r2%\r{RESET}\n", f"{RED}2%{RESET}\n"),
    ],
)
def test_a_progress_bar_keeps_its_last_state(text, left):
    assert without_overdrawn(text) == left
