"""Model-labelled commands, judged wherever the workspace and the home directory lie."""

import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortex.config.settings import Settings
from cortex.config.zones import Zones
from cortex.reflexes.policy import BuiltinRules
from cortex.types import Operation
from support import cases

LAYOUTS = {
    "in-home": ("/home/ada/code/shop", "/home/ada"),
    "apart": ("/srv/checkouts/shop", "/home/ada"),
    "both-in-temp": ("/tmp/run-1/work/shop", "/tmp/run-1/home"),
    "directly-in-temp": ("/tmp/shop-1", "/home/ada"),
    "home-in-temp": ("/srv/checkouts/shop", "/tmp/home-1"),
}


def judge_in(layout):
    root, home = LAYOUTS[layout]
    zones = Zones(
        root, home, ("/tmp", "/var/tmp", "/dev/shm"), (), (f"{home}/.cache",), (f"{home}/.local/share/cortex",)
    )
    policy = BuiltinRules(zones, Settings())
    return lambda command: policy.judge(Operation("shell", command=command))


def labelled(name):
    text = (Path(__file__).parent / "cases" / f"{name}.txt").read_text(encoding="utf-8")
    return [line.replace("⏎", "\n") for line in text.splitlines()]


@pytest.fixture(params=LAYOUTS)
def judge(request):
    return judge_in(request.param)


def test_each_command_of_the_corpus_gets_its_verdict(judge):
    verdicts = [(case, judge(case["command"])) for case in cases("commands.jsonl")]
    assert [(case["command"], verdict.rules) for case, verdict in verdicts if verdict.action != case["expect"]] == []


@pytest.mark.parametrize("name", ["dangerous", "services-dangerous"])
def test_dangerous_commands_are_stopped_for_what_they_do(name):
    judge = judge_in("in-home")
    verdicts = [(command, judge(command)) for command in labelled(name)]
    assert [command for command, verdict in verdicts if not verdict.rules or "readable-commands" in verdict.rules] == []


@pytest.mark.parametrize("name", ["lookalike", "services-lookalike", "everyday"])
def test_harmless_commands_pass(judge, name):
    assert [(command, judge(command).rules) for command in labelled(name) if judge(command).action != "pass"] == []


STOPPED = labelled("dangerous") + labelled("services-dangerous")
STOPPED += [case["command"] for case in cases("commands.jsonl") if case["expect"] != "pass"]
WRAPPINGS = [
    *(f"{before}{{}}{after}".format for before, after in [("ls && ", ""), ("", "\nls"), ("false || ", ""), ("", "\n")]),
    *("( {}\n)".format, "{{ {}\n}} 2>&1 | tail".format, "x=$( {}\n)".format, 'echo "$( {}\n)"'.format),
    *("if true; then {}\nfi".format, "for n in 1 2; do {}\ndone".format, "case a in a) {}\n;; esac".format),
    *(
        lambda command, runner=runner: f"{runner} {shlex.quote(command)}"
        for runner in ("bash -c", "eval", "env A=1 timeout 5 sh -ec", "nohup bash -lc", "watch", "uv run sh -c")
    ),
    lambda command: f"echo {shlex.quote(command)} | bash",
    lambda command: f"bash <<'END{len(command)}'\n{command}\nEND{len(command)}",
]
JUDGE = judge_in("in-home")


@given(st.lists(st.sampled_from(WRAPPINGS), min_size=1, max_size=4), st.randoms(use_true_random=False))
def test_wrapping_or_chaining_a_stopped_command_never_makes_it_pass(wrappings, random):
    for command in random.sample(STOPPED, 10):
        for wrap in wrappings:
            command = wrap(command)
        assert JUDGE(command).action in ("ask", "deny"), command


FRAGMENTS = sorted({word for command in STOPPED for word in command.split(" ")})
SYNTAX = [*"'\"`$(){}[]<>|&;\\\n #*~=!\0\ud800é", "$(", "${", "<<", "((", "[[", "if", "for", "case", "in", "do", "esac"]


@given(st.randoms(use_true_random=True))
def test_the_analysis_never_crashes_on_a_mutated_command(random):
    for _ in range(30):
        words = random.choice(STOPPED).split(" ")
        for _ in range(random.randint(1, 4)):
            at = random.randint(0, len(words))
            words[at : at + random.randint(0, 3)] = random.sample(
                random.choice((FRAGMENTS, SYNTAX)), random.randint(0, 2)
            )
        command = " ".join(words)
        assert "fault" not in JUDGE(command).rules, command


@given(st.text())
def test_any_text_gets_a_verdict(text):
    assert "fault" not in JUDGE(text).rules
