import base64
import hashlib
from functools import partial

import pytest

from agents.stepping import load, shell
from cortex.agents import steps
from cortex.reflexes.output_filter import StreamFilter, without_secret_files
from cortex.util.escapes import without_controls
from cortex.util.masking import MASK

TOKEN = "ghp_" + "Zq7Xw9" * 6
LINES = [base64.b64encode(hashlib.sha384(bytes([n])).digest()).decode() for n in range(4)] + ["Qz9Xk2Jw=="]
BODY = "\n".join(LINES)
BEGIN, END = (f"-----{word} RSA PRIVATE KEY-----" for word in ("BEGIN", "END"))
PHRASE, VERSE, IN_FILE = "quixotic jazz vow", "fjord waltz\nnymph quiz", "vex-blitz-jumpy-42"


@pytest.fixture
def stream(root, monkeypatch):
    monkeypatch.setenv("PHRASE", PHRASE)
    monkeypatch.setenv("VERSE", VERSE)
    (root / ".env").write_text(f"DB_PASSWORD={IN_FILE}\n")
    agent = load(shell("true"), cwd=str(root), secrets=["PHRASE", "VERSE"])
    return partial(steps.masked_stream, agent)


@pytest.mark.parametrize(
    ("printed", "secret"),
    [
        (TOKEN, TOKEN[4:]),
        (f"\x1b[31m{TOKEN[:12]}\x1b[0m\x1b[K{TOKEN[12:]}", TOKEN[4:]),
        (f"{BEGIN}\n{BODY}\n{END}", BODY),
        (f"{BEGIN}\nProc-Type: 4,ENCRYPTED\n\n{BODY}\n{END}".replace("\n", "\r\n"), BODY),
        ("".join(f"\x1b[32m{line}\x1b[0m\n" for line in (BEGIN, *LINES, END)), BODY),
        (f"{BEGIN}\n{BODY}\n{END}".replace("\n", "\\n"), BODY),
        (f"claude-{TOKEN}", TOKEN[4:]),
        (f"x_{TOKEN}", TOKEN[4:]),
        ("#\b".join(TOKEN), TOKEN[4:]),
        ("_\b".join(PHRASE), PHRASE),
        (PHRASE, PHRASE),
        (PHRASE.replace(" ", "\x1b[1m "), PHRASE),
        (VERSE, VERSE),
        (IN_FILE, IN_FILE),
        ("API_TOKEN=wqzjxkvbwqzj", "wqzjxkvbwqzj"),
        ('password = "zq7 wvx 9jk"', "zq7 wvx 9jk"),
        ("postgres://me:zqxjwvkzq@db/app", "zqxjwvkzq"),
    ],
    ids=range(17),
)
@pytest.mark.parametrize("size", [1, 7, 1000])
def test_no_part_of_a_secret_is_ever_shown(stream, printed, secret, size):
    masked, data, final = stream(), f"before {printed} after\nlast".encode(), ""
    pieces = {secret[at : at + 4] for at in range(len(secret) - 3)}
    for at in range(0, len(data), size):
        final += masked.add(data[at : at + size])
        shown = final + masked.preview()
        shown += without_controls(shown)
        assert not [piece for piece in pieces if piece in shown], shown
    final += masked.end(False)
    assert final.startswith("before ") and MASK in final and final.endswith(" after\nlast")


@pytest.mark.parametrize("line", ["Downloading", "test_a.py ..F.", "42%", "step 3: https://example.com/a", "größe ✓"])
def test_an_ordinary_line_is_shown_before_it_ends(stream, line):
    masked = stream()
    assert "".join(masked.add(bytes([byte])) for byte in line.encode()) == ""
    assert masked.preview() == line and masked.add(b"\n") == line + "\n"


def test_a_step_that_is_stopped_within_a_secret_shows_none_of_it(stream):
    masked = stream()
    masked.add(f"using {TOKEN[:20]}".encode())
    assert masked.end(True) == f"using {MASK}"


def test_an_endless_line_is_passed_on_without_splitting_a_secret(stream):
    masked, data = stream(), f"{TOKEN} {PHRASE} ".encode() * 3000
    passed = "".join(masked.add(data[at : at + 9973]) for at in range(0, len(data), 9973))
    assert len(passed) > 60_000 and passed + masked.end(False) == f"{MASK} {MASK} " * 3000


def test_the_rest_of_a_key_whose_start_was_dropped_is_left_out(stream):
    _, text = stream().add_after_gap(f"{BODY}\n{END}\n".encode() + b"plain\n" * 9000)
    assert set(text.split()) == {"plain"}


@pytest.mark.parametrize("size", [1, 5, 64, 1000])
def test_hits_and_hunks_of_secret_files_are_filtered_in_any_pieces(root, size):
    (root / ".env").touch()
    diffs = (
        f"diff --git a/{name} b/{name}\n--- a/{name}\n+++ b/{name}\n@@ -1 +1 @@\n-a\n+in {name}\n"
        for name in ("x", ".env", "y")
    )
    data = ("a.txt:1:public\n.env:12:NAME=private\n" + "".join(diffs)).encode()
    filtered, passed = partial(without_secret_files, "grep -rn . .; git diff", str(root)), []
    stream = StreamFilter(filtered, passed.append)
    for at in range(0, len(data), size):
        stream.add(data[at : at + size])
    shown = b"".join(passed)
    assert b"private" not in shown and b"+in .env" not in shown
    assert all(part in shown for part in (b"a.txt:1:public\n", b"+in x\n", b"diff --git a/y b/y\n", b"+in y\n"))
