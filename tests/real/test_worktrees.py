"""`code_mode` follows the real Claude Code into worktrees, and back."""

import pytest

from real.clients import Claude, _run
from scripted_model import Call, ScriptedModel
from support import make_files, run_git

ENTER, EXIT = Call("EnterWorktree", {"name": "mine"}), Call("ExitWorktree", {"action": "keep"})


class WithWorktrees(Claude):
    flags = ()

    def launch(self, url):
        command, env = super().launch(url)
        return [*command, "EnterWorktree", "ExitWorktree", "Agent", *self.flags], env

    def write(self, name):
        return self.code_mode(f"write({name!r}, ''); sh('echo ' + 'forbidden')")


@pytest.fixture
def claude(repo, tmp_path):
    (tmp_path / "home").mkdir()
    client = WithWorktrees(repo, tmp_path / "home")
    make_files(repo, {"src/a.py": ""})
    run_git(repo, "add", ".")
    run_git(repo, "commit", "-qm", "Start")
    make_files(repo, {"cortex.toml": '[reflexes]\ndeny = ["echo forbidden"]\n'})  # no worktree gets this file
    client.install("user")
    return client


def written(repo):
    return sorted(str(path.relative_to(repo)) for path in repo.rglob("*.made"))


def test_with_hooks_each_agent_works_in_its_own_checkout(claude, repo):
    task = {"description": "Work", "prompt": "Work.", "isolation": "worktree", "run_in_background": False}
    steps = [claude.shell("cd src"), claude.write("a.made"), ENTER, claude.write("b.made"), EXIT]
    steps += [Call("Agent", task), claude.write("c.made"), "Done.", claude.write("d.made")]
    with ScriptedModel(steps, needs_tools=True) as model:  # `play` expects a result for each step
        command, env = claude.launch(model.url)
        _run(command, repo, claude.env | env)
    (subagents,) = repo.glob(".claude/worktrees/agent-*")
    expected = [f".claude/worktrees/{subagents.name}/c.made", ".claude/worktrees/mine/b.made", "a.made", "d.made"]
    assert written(repo) == expected
    assert sum("`reflexes.deny`" in result for result in model.results) == 4
    assert sum("The workspace is now" in result for result in model.results) == 3


def test_without_hooks_roots_lead_out_of_a_worktree_and_into_another(claude, repo):
    claude.turn_hooks_off()
    claude.flags = ("--worktree", "first")
    model = claude.play(claude.write("a.made"), EXIT, claude.write("b.made"), ENTER, claude.write("c.made"))
    assert written(repo) == [".claude/worktrees/first/a.made", ".claude/worktrees/mine/c.made", "b.made"]
    assert sum("`reflexes.deny`" in result for result in model.results) == 3
