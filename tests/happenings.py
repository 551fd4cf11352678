"""Builders of the events that the monitor gets from a coding agent's work."""

from cortex.monitor.events import Event


def bash(command, output="", exit_code=None):
    return Event("Bash", command, output=output, exit_code=exit_code)


def edit(number, path="app.py"):
    """An edit that continues from edit `number - 1`."""
    return Event("Edit", paths=[path], old=f"x = {number}", new=f"x = {number + 1}", output="done")


def pytest_run(*failing, passed=5, detail="assert 1 == 2", noise=0, command="pytest -q"):
    """A pytest run in which the named tests fail. `noise` changes only its line numbers and its duration."""
    lines = [
        f"tests/test_a.py:{10 + noise}: AssertionError\nFAILED tests/test_a.py::{name} - {detail}" for name in failing
    ]
    summary = f"{len(failing)} failed, " * bool(failing) + f"{passed} passed in 0.{10 + noise}s"
    return bash(command, "\n".join([*lines, summary]))


def rounds(count, steps):
    """The events of `steps(0)`, `steps(1)` and so on, in one list."""
    return [event for number in range(count) for event in steps(number)]
