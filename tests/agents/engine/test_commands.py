import json
import os
import shlex
import subprocess
import sys

import pytest

from cortex import Session
from cortex.agents import repository
from saved_agents import save, shell, trail
from support import CHECKOUT, CORTEX, cortex, make_files, value

PROPOSAL = json.dumps(
    {"enabled": True, "steps": [shell("mark", "echo ran >> trail")], "triggers": [{"type": "webhook"}]}
)


def test_run_shows_steps_waits_for_its_chain_and_fails_with_it(root):
    save(root, "next", shell("late", "sleep 0.3; printf 'got %s\\033[2J' {{input}}; [ {{input}} = good ]"))
    save(root, "job", shell("say", "printf %s {{input}}"), chain=[{"agentId": "next"}])
    good = cortex(root, "agent", "run", "job", "--input", "good")
    assert (good.returncode, good.stderr) == (0, "")
    assert all(part in good.stdout for part in ("job: say (shell)", "next: late ok", "got good", "reflex blocks: 0"))
    assert "\033" not in good.stdout
    bad = cortex(root, "agent", "run", "job", "--input", "bad", "--json")
    printed = json.loads(bad.stdout)
    assert (bad.returncode, printed["status"], printed["chained"][0]["status"]) == (1, "succeeded", "failed")
    listed = json.loads(cortex(root, "agent", "runs", "job", "--json").stdout)
    assert [run["input"] for run in listed] == ["bad", "good"]
    assert "say ok" in cortex(root, "agent", "runs", "job", printed["id"]).stdout


def test_output_is_printed_without_its_control_codes(root):
    save(root, "job", shell("say", r"printf '\033[31mred\033[0m b\bc\n'; exit 3"))
    for command in ("run", "runs"):
        printed = cortex(root, "agent", command, "job").stdout
        assert "red c" in printed and "\\x" not in printed and "[31m" not in printed


def test_an_agent_without_a_directory_works_in_the_one_that_is_named(root, tmp_path):
    save("", "job", shell("mark", "echo here >> trail"))
    assert cortex(tmp_path, "agent", "run", "job", "-C", str(root)).returncode == 0
    assert trail(root) == ["here"]


def test_a_chain_that_cannot_start_is_a_failure(root):
    save(root, "job", shell("say", "true"), chain=[{"agentId": "absent"}])
    done = cortex(root, "agent", "run", "job")
    assert done.returncode == 1 and "there is no agent absent" in done.stdout


def test_a_proposal_stays_disabled_and_replaces_nothing(root):
    assert cortex(root, "agent", "new", "job", stdin=PROPOSAL).returncode == 0
    agent = repository.load("job")
    assert (agent.enabled, agent.cwd, agent.triggers[0].has_secret) == (False, str(root), True)
    refused = cortex(root, "agent", "run", "job")
    assert (refused.returncode, trail(root)) == (2, []) and "cortex agent enable job" in refused.stderr
    assert cortex(root, "agent", "enable", "job").returncode == 0
    assert "exists already" in cortex(root, "agent", "new", "job", stdin=PROPOSAL).stderr
    assert cortex(root, "agent", "run", "job").returncode == 0
    assert trail(root) == ["ran"]


def test_a_coding_agent_can_hand_over_a_proposal_and_cannot_enable_it(root, outside, monkeypatch):
    monkeypatch.setenv("CORTEX_HOME", str(outside))
    (root / "job.json").write_text(PROPOSAL)
    with Session(root) as session:
        printed = value(session, f"sh({[*CORTEX, 'agent', 'new', 'job', 'job.json']!r}).stdout")
        assert repository.ids() == []
        handed = shlex.split(printed.splitlines()[-1].partition("&&")[0])
        assert cortex(root, *handed[1:]).returncode == 0
        os.unlink(handed[-1])
        for words in ("enable job", "run job --anyway"):
            assert session.run(f"sh('cortex agent {words}')").status == "denied"
    assert not repository.load("job").enabled


def test_the_guides_example_is_valid(root):
    guide = cortex(root, "agent", "new").stdout
    example = guide.partition("```json")[2].partition("```")[0]
    assert cortex(root, "agent", "new", "nightly", stdin=example).returncode == 0
    assert cortex(root, "agent", "diagram", "nightly").stdout.startswith("flowchart")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("new ../up", "slug"),
        ("new job absent.json", "cannot read"),
        ("new job -", "not JSON"),
        ("run absent", "no agent absent"),
        ("runs ../..", "slug"),
        ("cancel ../agent", "no run"),
    ],
)
def test_bad_usage_is_named(root, words, cause):
    done = cortex(root, "agent", *words.split())
    assert done.returncode == 2 and cause in done.stderr
    assert repository.ids() == []


def test_the_list_shows_a_broken_agent_beside_the_others(root):
    save(root, "good", shell("a", "true"), triggers=[{"type": "cron", "schedule": "@daily"}])
    save(root, "bad", shell("a", "true"))
    (repository.directory("bad") / "agent.json").write_text("{")
    bad, why, good = cortex(root, "agent", "list").stdout.splitlines()
    assert "broken" in bad and "line 1" in why and "enabled" in good and "09:00" in good


def test_each_problem_has_a_line_and_a_misnamed_directory_is_listed(root):
    definition = json.dumps({"prompt": "x", "computer": 1, "a\nb": 1})
    make_files(repository.root(), {"job/agent.json": definition, "Bad_Id/agent.json": "{}"})
    done = cortex(root, "agent", "run", "job")
    heading, *lines = done.stderr.splitlines()
    assert (done.returncode, heading) == (2, "cortex: the agent job is not valid:")
    assert sorted(line.partition(":")[0] for line in lines) == ["  a\\nb", "  computer"]
    listed = cortex(root, "agent", "list").stdout.splitlines()
    assert listed[1:3] == lines
    assert listed[3].startswith("Bad_Id  broken") and "rename the directory" in listed[4]


def test_new_list_and_run_show_warnings(root):
    definition = json.dumps(json.loads(PROPOSAL) | {"prompt": "Hi"})
    new, listed, ran = (
        cortex(root, "agent", *words.split(), stdin=definition) for words in ("new job", "list", "run job --anyway")
    )
    assert (new.returncode, listed.returncode, ran.returncode) == (0, 0, 0)
    for text in (new.stderr, listed.stdout, ran.stderr):
        assert text.count("warning") == 1 and "warning: prompt: is not used" in text


@pytest.mark.parametrize(("words", "code"), [("--help", 0), ("agent --help", 0), ("worker", 2), ("agent run a", 2)])
def test_without_the_extra_the_help_works_and_a_command_names_the_install(words, code):
    hide = "import sys; sys.modules.update(dbos=None, croniter=None, sqlalchemy=None, tzlocal=None)"
    program = f"{hide}; from cortex.__main__ import main; main()"
    done = subprocess.run([sys.executable, "-I", "-c", program, *words.split()], capture_output=True, text=True)
    assert (done.returncode, f"install '{CHECKOUT}[agents]'" in done.stderr) == (code, code == 2)
