"""The benchmarks still fit the code that they measure, and count real work. Nothing is timed here."""

import importlib
from unittest import mock

import pytest

from scripted_model import Call, ScriptedModel
from support import CHECKOUT


@pytest.fixture
def load(monkeypatch):
    """Imports a module of benchmarks/, which is not installed."""
    monkeypatch.syspath_prepend(CHECKOUT)
    return lambda name: importlib.import_module(f"benchmarks.{name}")


@pytest.fixture
def workflows(load):
    return load("workflows")


def test_each_benchmark_imports_and_states_its_method(load):
    for module in map(load, load("publishing").NAMES):
        assert callable(module.measure)
        assert module.__doc__.strip().partition("\n\n")[2], module


def test_the_monitors_stand_in_really_replaces_it(load, session):
    monitor = load("monitor")
    stand_in = mock.Mock(wraps=monitor._NO_FEEDBACK)
    monitor._turn(session, "sh('true').ok, {}", stand_in)
    assert stand_in.method_calls


def test_a_measure_with_several_baselines_is_one_line(load):
    row = load("harness").Row
    rows = [
        row("Turn", 2, 4, "ms", "a", 0.4),
        row("Turn", 2, 1, "ms", "b", None),
        row("Fails", 0, 0, "of 9", "b", None),
    ]
    assert load("publishing").table(rows).splitlines()[:4] == [
        "| Measure | Cortex | a | b |",
        "|---|---|---|---|",
        "| Turn | 2 ms | 4 ms (0.5; target 0.4, **missed**) | 1 ms (2) |",
        "| Fails | 0 of 9 |  | 0 of 9 |",
    ]


def test_the_losses_are_missed_targets_and_rows_behind_a_peer(load):
    row, losses_of = load("harness").Row, load("publishing").losses_of
    rows = [row("A", 2, 4, "ms", "cc-safety-net 2", 0.3), row("B", 5, 4, "ms", "cc-safety-net 2", None)]
    scale = row("B", 5, 1, "ms", "`python -I -c pass`", None)
    assert losses_of("hook", [*rows, scale]).splitlines() == [
        "- [Hooks](#hooks)",
        "  - Over its target: A.",
        "  - Behind cc-safety-net 2: B.",
    ]
    assert losses_of("hook", [scale]) == ""


def test_each_way_reaches_the_outcome_and_doing_nothing_does_not(workflows, tmp_path_factory):
    for task in workflows.TASKS:
        assert all(workflows.play(task, way, len).tokens > 0 for way in workflows.WAYS)
        task.prepare(untouched := tmp_path_factory.mktemp("task"))
        assert not task.is_done(untouched, "Done.")


def test_a_second_task_takes_fewer_turns_only_with_what_the_first_taught(load):
    second_task = load("second_task")
    project = next(one for one in second_task.PROJECTS if one.name.startswith("All three"))
    assert second_task.play(project, second_task.TASKS) == [4, 2]
    assert second_task.play(project, second_task.TASKS[1:]) == [4]


def test_each_everyday_task_has_a_recording_for_each_way_with_only_its_tools(load, workflows):
    for task in load("everyday.tasks").TASKS:
        for way in workflows.WAYS:
            offered = {tool["name"] for tool in workflows.Tools(way, None).definitions()}
            used = {name for calls in task.script(way) for name, _ in calls}
            assert used and used <= offered, (task.name, way)


def test_a_live_model_gets_the_same_task(workflows, monkeypatch):
    with ScriptedModel([Call("code_mode", {"code": "edit('shop/shipping.py', '50000', '5000')"}), "Done."]) as model:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
        assert workflows.live(workflows.TASKS[2], "code_mode", "anthropic:scripted") > 0
    assert "shop/shipping.py +1 -1" in model.results[0]


def test_the_guard_is_counted_on_commands_that_the_tests_do_not_have(load, monkeypatch, tmp_path):
    (tmp_path / "history").write_text("#1700000000\nls\nacmectl volumes destroy v1\n")
    monkeypatch.setenv("BENCH_HISTORY", str(tmp_path / "history"))
    *rows, own = load("verdicts").accuracy()
    assert (own.ours, own.baseline) == (1, 2)
    assert [row.name for row in rows if row.baseline < 100 or row.ours > (row.target or 0.03) * row.baseline] == []
    fitted = {line for path in CHECKOUT.glob("tests/reflexes/cases/*.txt") for line in path.read_text().splitlines()}
    assert fitted.isdisjoint(
        line for path in CHECKOUT.glob("benchmarks/commands/*.txt") for line in path.read_text().splitlines()
    )


def test_publishing_one_section_keeps_the_others(load):
    publishing, page = load("publishing"), (CHECKOUT / "docs" / "BENCHMARKS.md").read_text()
    written = publishing.with_sections(page, {"stats": [load("harness").Row("A measure", 1, 2, "ms", "a peer", None)]})
    before, after = (text.split("\n## ") for text in (page, written))
    (changed,) = (new for old, new in zip(before, after, strict=True) if old != new)
    assert changed.startswith("Statistics\n") and "| A measure |" in changed
