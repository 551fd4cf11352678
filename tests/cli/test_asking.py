import json
import re
import subprocess

import pytest

from entry_points import ASK_SETTINGS, at_terminal
from support import CORTEX, cortex, make_files

PROMPT = "[N] no: "
TWICE = "sh('touch one'); sh('touch two')"


@pytest.fixture(autouse=True)
def asking(root):
    make_files(root, ASK_SETTINGS)


@pytest.mark.parametrize("refusal", ["n\n", "\n", "\x04"])
def test_once_covers_one_operation(root, refusal):
    with at_terminal(root, "run", "-c", TWICE) as terminal:
        for command, keys in (("touch one", "y\n"), ("touch two", refusal)):
            terminal.expect(command)
            terminal.expect(PROMPT)
            terminal.type(keys)
        assert terminal.finish() == 1
    assert (root / "one").exists()
    assert not (root / "two").exists()


def test_the_rule_can_be_allowed_for_the_session(root):
    with at_terminal(root, "run", "-c", TWICE) as terminal:
        for keys in ("what?\n", "S\n"):
            terminal.expect(PROMPT)
            terminal.type(keys)
        assert terminal.finish() == 0
    assert (root / "two").exists()


def test_the_program_may_come_on_standard_input_and_the_result_go_to_a_pipe(root):
    with at_terminal(root, "run", "--json", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as terminal:
        terminal.process.stdin.write(b"sh('touch one').ok")
        terminal.process.stdin.close()
        terminal.expect(PROMPT)
        terminal.type("y\n")
        assert json.loads(terminal.process.stdout.read())["value"] is True


def test_leaving_the_confinement_is_offered_only_once(root):
    with at_terminal(root, "run", "-c", "sh('true', unconfined=True)") as terminal:
        terminal.expect("outside the confinement")
        terminal.expect(f"[y] once, {PROMPT}")
        terminal.type("y\n")
        assert terminal.finish() == 0


def test_the_question_shows_the_whole_command_and_no_control_codes(root):
    command = f"touch 'a\x1b[2K\rb' {'c' * 200} {'d' * 200}\necho last"
    with at_terminal(root, "run", "-c", f"sh({command!r})") as terminal:
        terminal.expect(PROMPT)
        assert "echo last" in terminal.screen
        assert "\x1b" not in terminal.screen


def test_keys_pressed_before_the_question_do_not_answer_it(root):
    with at_terminal(root, "run", "-c", "sh('touch one')") as terminal:
        terminal.type("y\n")
        terminal.expect(PROMPT)
        terminal.type("n\n")
        assert terminal.finish() == 1


def test_control_c_at_the_question_cancels_the_turn(root):
    with at_terminal(root, "run", "-c", TWICE) as terminal:
        terminal.expect(PROMPT)
        terminal.type("\x03")
        assert terminal.finish() == 130
    assert not (root / "one").exists()


@pytest.mark.parametrize("script", ['"$@" 2>&1 | cat', 'set -m; "$@" & wait'])
def test_a_captured_or_background_run_asks_nobody(root, script):
    with at_terminal(root, "run", "-c", TWICE, command=["bash", "-c", script, "bash", *CORTEX]) as terminal:
        terminal.finish()
    assert "cortex allow" in terminal.screen
    assert PROMPT not in terminal.screen


def test_with_nobody_to_ask_the_user_can_allow_one_retry(root):
    refused = cortex(root, "run", "-c", "sh('touch one')", stdin="y\n")
    assert refused.returncode == 1
    allowed = cortex(root, "allow", re.search(r"cortex allow ([\w-]+)", refused.stdout)[1])
    assert allowed.returncode == 0
    assert "touch one" in allowed.stdout
    assert [cortex(root, "run", "-c", "sh('touch one')").returncode for _ in range(2)] == [0, 1]


def test_an_unknown_id_is_named(root):
    done = cortex(root, "allow", "abc123")
    assert done.returncode == 2
    assert "abc123" in done.stderr
