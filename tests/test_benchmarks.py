"""The workflows' benchmark does the work that it counts."""

import pytest

from scripted_model import Call, ScriptedModel
from support import CHECKOUT


@pytest.fixture
def workflows(monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT)
    from benchmarks import workflows

    return workflows


def test_each_way_reaches_the_outcome_and_doing_nothing_does_not(workflows, tmp_path_factory):
    for task in workflows.TASKS:
        assert all(workflows.scripted(task, way, len)[0] > 0 for way in workflows.WAYS)
        task.prepare(untouched := tmp_path_factory.mktemp("task"))
        assert not task.is_done(untouched, "Done.")


def test_a_live_model_gets_the_same_task(workflows, monkeypatch):
    with ScriptedModel([Call("code_mode", {"code": "edit('shop/shipping.py', '50000', '5000')"}), "Done."]) as model:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
        assert workflows.live(workflows.TASKS[2], "code_mode", "anthropic:scripted") > 0
    assert "shop/shipping.py +1 -1" in model.results[0]
