"""A change to policy files that appears while one of the agent's commands runs waits for `cortex trust`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from cortex import Session
from cortex.config.paths import project_directory
from cortex.config.trust.files import File
from cortex.config.trust.policy import AcceptedPolicy
from cortex.policy.engine import PolicyEngine
from cortex.types import CortexError, Operation
from cortex_sdk.kernel import landlock_version
from support import cortex, eventually, make_files, value

pytestmark = pytest.mark.skipif(not landlock_version(), reason="project rules need trust without Landlock")

STRICT = "def on_tool_call(ctx):\n    if 'banned' in ctx.command: return {'action': 'deny', 'reason': 'No.'}\n"
LAX = "def on_tool_call(ctx): pass\n"
BANNED = "sh('echo banned')"
POLICIES = {
    ".reflex/own.py": STRICT,
    ".reflex/abide.yaml": "rules: [{action: deny, command: 'echo banned'}]",
    "cortex.toml": 'reflexes.deny = ["echo banned"]',
    "reflexkit.json": json.dumps({"reflexes": {"toolRisk": {"extraBlock": ["banned"]}}}),
}


def action(root):
    with PolicyEngine(str(root)) as engine:
        return engine.judge(Operation("shell", command="echo banned")).action


def script(root, body):
    """The built-in rules would stop the same words in a command, but cannot see into a script."""
    make_files(root, {"build.sh": body})
    return "sh('sh build.sh', check=True)\n"


@pytest.mark.parametrize("name", POLICIES)
def test_a_deletion_waits_in_later_turns_and_in_other_processes(root, name):
    make_files(root, {name: POLICIES[name]})
    with Session(root) as session:
        result = session.run(script(root, f"rm -r {name.split('/')[0]}") + BANNED)
        assert result.status == "denied" and name in result.text and "cortex trust" in result.text
        assert not (root / name).exists() and session.run(BANNED).status == "denied"
        assert cortex(root, "check", "echo banned").returncode == 1
        with Session(root) as later:
            assert later.run(BANNED).status == "denied"
        assert f"{name} (deleted)" in cortex(root, "trust", "--yes").stdout
        assert session.run(BANNED).ok and action(root) == "pass"


def test_trust_shows_the_difference_and_accepts_a_loosening_in_the_same_step(root, session):
    make_files(root, {"cortex.toml": 'appetite = "cautious"\n'})
    value(session, script(root, "echo 'mode = \"off\"' >> cortex.toml"))
    shown = cortex(root, "trust", "--yes").stdout
    assert '| +mode = "off"' in shown and 'cortex.toml: mode = "off"' in shown
    with PolicyEngine(str(root)) as engine:
        assert (engine.settings.mode, engine.notices()) == ("off", [])


def test_a_new_rule_waits_too(root, session):
    make_files(root, {"planted": STRICT})
    assert session.run(script(root, "mkdir .reflex; cp planted .reflex/own.py") + BANNED).ok
    assert action(root) == "pass"


def test_the_users_edits_are_live_between_commands_and_beside_a_waiting_change(root, session):
    make_files(root, {".reflex/other.py": LAX})
    value(session, script(root, "echo '# more' >> .reflex/other.py"))
    make_files(root, {".reflex/own.py": STRICT})
    assert session.run(BANNED).status == "denied"
    value(session, script(root, "true"))
    make_files(root, {".reflex/own.py": LAX})
    assert session.run(BANNED).ok
    assert AcceptedPolicy(str(root)).record.waiting == [".reflex/other.py"]


def test_undoing_the_change_ends_the_wait(root, session):
    make_files(root, {".reflex/own.py": STRICT})
    value(session, script(root, ": > .reflex/own.py"))
    make_files(root, {".reflex/own.py": STRICT})
    assert cortex(root, "trust").stdout == "Nothing is waiting for trust.\n"


def test_the_accepted_copy_still_reaches_the_rest_of_the_project(root, session):
    reads = "import os\nWORD = open(os.path.dirname(__file__) + '/../word').read()\n"
    make_files(root, {".reflex/own.py": reads + STRICT.replace("'banned'", "WORD"), "word": "banned"})
    value(session, script(root, "rm -r .reflex"))
    assert action(root) == "deny"


def test_what_a_command_left_running_counts(root, session):
    make_files(root, {".reflex/own.py": STRICT})
    start = script(root, "(until [ -e go ]; do sleep 0.02; done; : > .reflex/own.py; touch done) >/dev/null 2>&1 &")
    wait = "import time\nwrite('go', '')\nwhile not exists('done'): time.sleep(0.02)\n"
    assert session.run(start + wait + BANNED).status == "denied"
    assert action(root) == "deny"


def test_a_job_counts_until_it_ends(root, session):
    job = "until [ -e go ]; do sleep 0.02; done; : > .reflex/own.py; touch done; sleep 600"
    make_files(root, {".reflex/own.py": STRICT, "job.sh": job})
    value(session, "sh.start('sh job.sh', name='job'); 1")
    (root / "go").touch()
    eventually((root / "done").exists)
    assert action(root) == "deny" and session.run(BANNED).status == "denied"
    value(session, "sh.job('job').stop()")
    eventually(lambda: not list(Path(project_directory(str(root)), "policy").glob("running-*")))
    make_files(root, {"cortex.toml": 'appetite = "cautious"'})
    assert AcceptedPolicy(str(root)).record.waiting == [".reflex/own.py"]


def in_another_process(root, call):
    code = (
        f"import os, sys\nfrom cortex.policy.engine import PolicyEngine\nPolicyEngine(sys.argv[1]).{call}\nos._exit(0)"
    )
    subprocess.run([sys.executable, "-I", "-c", code, root], check=True)


def test_a_host_that_died_during_a_command_leaves_the_change_waiting(root):
    make_files(root, {".reflex/own.py": STRICT})
    in_another_process(root, "before_command()")
    make_files(root, {".reflex/own.py": LAX})
    assert [action(root), action(root)] == ["deny", "deny"]


@pytest.mark.parametrize("ending", ["after_command('s/1')", "after_turn('s')"])
def test_one_process_ends_the_marker_that_another_made(root, ending):
    make_files(root, {".reflex/own.py": STRICT})
    in_another_process(root, "before_command('s/1')")
    in_another_process(root, "after_command('s/2')")
    assert action(root) == "deny"
    make_files(root, {".reflex/own.py": LAX})
    in_another_process(root, ending)
    make_files(root, {"cortex.toml": 'appetite = "cautious"'})
    assert action(root) == "deny" and AcceptedPolicy(str(root)).record.waiting == [".reflex/own.py"]


def test_the_marker_of_a_command_without_a_result_expires(root):
    in_another_process(root, "before_command('s/1')")
    (marker,) = Path(project_directory(str(root)), "policy").glob("token-*")
    os.utime(marker, (0, 0))
    assert action(root) == "pass"
    make_files(root, {".reflex/own.py": STRICT})
    assert action(root) == "deny"


def test_only_what_was_shown_is_accepted(root):
    policy = AcceptedPolicy(str(root))
    policy.commands_start()
    make_files(root, {"cortex.toml": "# shown"})
    policy.commands_end()
    shown = policy.proposed()
    make_files(root, {"cortex.toml": "# swapped"})
    policy.accept(shown, {})
    record = AcceptedPolicy(str(root)).record
    assert (record.accepted, record.waiting) == ({"cortex.toml": File(b"# shown")}, ["cortex.toml"])


@pytest.mark.parametrize(("content", "message"), [("{", "delete it"), ('{"format": 99}', "newer Cortex")])
def test_an_unusable_record_is_named(root, content, message):
    make_files(project_directory(str(root)), {"policy/ledger.json": content})
    with pytest.raises(CortexError, match=f"ledger.json.*{message}"):
        PolicyEngine(str(root))


def test_a_job_that_only_reads_holds_nothing_back(root, session):
    value(session, "sh.start('sleep 600'); 1")
    make_files(root, {".reflex/own.py": STRICT})
    assert session.run(BANNED).status == "denied" and AcceptedPolicy(str(root)).record.waiting == []
