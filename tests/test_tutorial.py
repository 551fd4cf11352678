"""The `console` blocks of the README, the tutorial and the troubleshooting page are real transcripts.

Each page's commands run in order, at a pseudo-terminal, in a scratch home directory, and must print what the page
shows. After rewording a message, write the new output into the pages with this command, and read the diff:

    REFRESH_DOCS=1 .venv/bin/pytest tests/test_tutorial.py

In a block, a command follows `$ `, and may go on in a here-document that ends at `EOF`. The other lines are its output.
The last word of a line that asks `[y...` is typed as the answer. Of a shell's state, only its directory carries over.
A line `<!-- setup: COMMAND -->` runs a command that readers need not see, or should not copy.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from cortex.config.settings import Settings
from cortex.sandbox import backends
from entry_points import at_terminal
from support import CHECKOUT, run_git

pytestmark = pytest.mark.skipif(
    not backends.select(Settings()).guarantees.writes, reason="the pages show a system with kernel confinement"
)

_BLOCK = re.compile(r"^```(?P<language>\w*)\n(?P<body>(?:.*\n)*?)```$", re.MULTILINE)
_SETUP_OR_BLOCK = re.compile(rf"^<!-- setup: (?P<setup>.*) -->$|{_BLOCK.pattern}", re.MULTILINE)
_STEP = re.compile(r"^\$ (?P<command>.*<<'EOF'\n(?:.*\n)*?EOF\n|.*\n)(?P<output>(?:(?!\$ ).*\n)*)", re.MULTILINE)
_QUESTION = "[y"
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_PERMIT = re.compile(r"(?<=cortex allow )[0-9a-f]{8}")
_SHOWN_PERMIT = "7cf1a431"
_SHOWN_HOME = "/home/you"
# All that is on PATH beside the virtual environment, so that Cortex finds none of this machine's harnesses.
_TOOLS = ("bash", "cat", "cp", "git", "grep", "mkdir", "mv", "printenv", "rm", "sed", "sh", "sleep", "tail", "touch")
# What differs from one run or machine to the next. A page shows one real value, and the comparison ignores it.
_VARYING = re.compile(
    r"""
      \d{4}-\d\d-\d\d\ \d\d:\d\d:\d\d(,\d+)?  # a time
    | \ +\d+\.\d{2,3}\b                       # a duration
    | (?<=shop-)[0-9a-f]{12}                  # the hash of the project's path
    | (?<=cortex\[)\d+                        # a process id in the log
    | (?<=\.py:)\d+(?=\))                     # a line of Cortex's source
    | (?<=ABI\ )\d+                           # the kernel's version of Landlock
    | (?<=\nGuarantees).*                     # what that version enforces
    """,
    re.VERBOSE,
)


class Shell:
    """Runs a page's commands, and returns their output as the page should show it."""

    def __init__(self, home, directory):
        self._home, self._directory = home, directory
        self._permit = _SHOWN_PERMIT  # the id in the newest refusal, which the page's `cortex allow` stands for

    def run(self, command, answers):
        last_directory = self._home / ".last-directory"
        script = f'{_PERMIT.sub(self._permit, command)}pwd > "$0"'
        with at_terminal(self._directory, command=["bash", "-c", script, last_directory]) as terminal:
            for answer in answers:
                terminal.expect(_QUESTION)
                terminal.type(f"{answer}\n")
            terminal.finish()
        self._directory = last_directory.read_text().strip()
        output = _COLOUR.sub("", terminal.screen).replace("\r\n", "\n")
        if permit := _PERMIT.search(output):
            self._permit = permit[0]
        output = _PERMIT.sub(_SHOWN_PERMIT, output).replace(str(self._home), _SHOWN_HOME)
        output = output.replace(sys.prefix, f"{_SHOWN_HOME}/.local/share/uv/tools/cortex-mode")
        return "".join(f"{line.rstrip()}\n" for line in output.splitlines())


def replayed(text, shell):
    """The page with the real output of each command. Output that differs only in what must vary is left as it is."""

    def step(found):
        command, shown = found["command"], found["output"]
        answers = [line.split()[-1] for line in shown.splitlines() if _QUESTION in line]
        real = shell.run(command, answers)
        return f"$ {command}{shown if _VARYING.sub('', real) == _VARYING.sub('', shown) else real}"

    def block(found):
        if found["setup"]:
            assert shell.run(f"{found['setup']}\n", answers=[]) == ""
        if found["language"] != "console":
            return found[0]
        assert found["body"].startswith("$ "), f"this block does not start with a command:\n{found[0]}"
        return f"```console\n{_STEP.sub(step, found['body'])}```"

    return _SETUP_OR_BLOCK.sub(block, text)


def check_page(name, shell):
    """Compares a page with its replay, or refreshes it, and returns its text."""
    page = CHECKOUT / name
    real = replayed(page.read_text(encoding="utf-8"), shell)
    if os.environ.get("REFRESH_DOCS"):
        page.write_text(real, encoding="utf-8")
    assert page.read_text(encoding="utf-8") == real, "if the new output is right, run again with REFRESH_DOCS=1"
    return real


def blocks_not_run(text):
    """Every fenced block but the transcripts. A fence that `_BLOCK` cannot read, such as an indented one, fails."""
    assert not re.search("```|~~~", _BLOCK.sub("", text))
    return [found["body"] for found in _BLOCK.finditer(text) if found["language"] != "console"]


@pytest.fixture
def user_home(outside, home, monkeypatch):
    """A home directory as a user has it: not in temp, with Cortex on PATH and its data in the default place."""
    shutil.copy(home / ".gitconfig", outside)
    monkeypatch.setenv("HOME", str(outside))
    (tools := home / "bin").mkdir()
    for name in _TOOLS:
        (tools / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{tools}")
    monkeypatch.setenv("LC_ALL", "C")
    for name in ("CORTEX_HOME", "CLAUDE_CONFIG_DIR"):
        monkeypatch.delenv(name, raising=False)
    return outside


def copy_shop(target):
    return shutil.copytree(CHECKOUT / "examples/shop", target, ignore=shutil.ignore_patterns("__pycache__"))


@pytest.fixture
def shop(user_home):
    project = copy_shop(user_home / "shop")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Open the shop"]):
        run_git(project, *arguments)
    return project


def test_the_readme_shows_a_real_result(user_home, shop):
    """test_docs.py tries the README's other blocks."""
    check_page("README.md", Shell(user_home, shop))
    assert "def order_total" in (shop / "shop/prices.py").read_text()


def test_the_tutorial(user_home):
    """The one command that is not run is the install, which needs a package index. test_install.py does it with pip."""
    copy_shop(user_home / "clone/examples/shop")
    text = check_page("docs/TUTORIAL.md", Shell(user_home, user_home / "clone"))
    assert blocks_not_run(text) == ["uv tool install .    # or: pip install .\n"]
    # A refresh accepts any output, so check that the story still holds: the rename was reset, and undo restored it.
    assert "def order_total" in (user_home / "shop/shop/prices.py").read_text()


def test_each_symptom_of_the_troubleshooting_page(user_home, shop):
    assert blocks_not_run(check_page("docs/TROUBLESHOOTING.md", Shell(user_home, shop))) == []


def test_a_wrong_output_is_noticed_and_a_different_time_is_not(user_home):
    page = "```console\n$ echo at 2030-01-02 03:04:05\nat 2026-12-27 12:00:00\n$ echo right\n{}\n```\n"
    assert replayed(page.format("wrong"), Shell(user_home, user_home)) == page.format("right")
