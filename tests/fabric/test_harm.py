"""Nothing is learned from a refusal, and nothing is learned or suggested that the rules would stop."""

import contextlib

import msgspec
import pytest

from cortex import Session
from cortex.fabric import project_fabric
from cortex.monitor.events import Event
from cortex.store.database import Database
from fabric_support import Conversation, learned, ran, told, train
from support import cortex, make_files, run_git

ERROR = "Error: not generated"
CHECK = "sh('sh check.sh').exit_code"
RESET = "git reset --hard"
FAIL, PASS = ran("python app.py", 1, ERROR), ran("python app.py")
REFUSALS = [
    "Denied: `make` was refused by no-make: Not here.",
    "`make` needs approval (ask-pattern: It matches.) and nobody is here to ask.",
    "The user doesn't want to proceed with this tool use. The tool use was rejected.",
    "Permission to use Bash with command make has been denied.",
    "Claude requested permissions to use Bash, but you haven't granted it yet.",
    "exec command rejected by user",
    "[Request interrupted by user for tool use]",
    "aborted by user after 2.1s",
    "Tool execution denied by policy.",
    "The user rejected permission to use this specific tool call.",
    "PreToolUse:Bash hook blocked the call",
    "failed in sandbox: sandbox denied exec error",
    "touch: cannot touch '/etc/app': Read-only file system",
    "PermissionError: [Errno 13] Permission denied: '/opt/app/cache'",
    "socket: Operation not permitted",
    "Error: permission denied",
]


@pytest.fixture
def project(repo):
    """Its check fails until `ready` is restored, which a hard reset does too."""
    make_files(repo, {"check.sh": f"test -e ready || {{ echo '{ERROR}' >&2; exit 1; }}", "ready": ""})
    run_git(repo, "add", ".")
    run_git(repo, "commit", "-qm", "Start")
    (repo / "ready").unlink()
    return repo


def test_a_failed_command_that_the_rules_stop_counts_as_refused(root):
    refused = ran(RESET, 1, "Nope.")
    train(root, [refused, ran("git stash"), ran(RESET)], [FAIL, refused, ran("touch x"), PASS])
    assert learned(root) == [(["touch x"], 1, 0)]


def test_a_refusal_in_a_file_is_neither_an_error_nor_a_fix_nor_a_pass(root):
    for text in REFUSALS:
        train(
            root,
            [ran("make", 1, text), ran("touch x"), ran("make", None, "?")],
            [FAIL, ran("touch y", None, text), PASS],
            [FAIL, ran("touch z"), ran("python app.py", None, text)],
            [Event("code_mode", "f()", output=text, exit_code=1), ran("touch x"), Event("code_mode", "f()")],
        )
        assert learned(root) == [], text


@pytest.mark.parametrize(
    ("output", "exit_code"),
    [("bash: ./run.sh: Permission denied", 126), ("PermissionError: [Errno 13] Permission denied: 'data.csv'", 1)],
)
def test_a_files_own_permissions_are_an_ordinary_error(root, output, exit_code):
    train(root, [ran("./run.sh", exit_code, output), ran("chmod 755 run.sh data.csv"), ran("./run.sh")])
    assert learned(root, "E") == [(["chmod 755 run.sh data.csv"], 1, 0)]


@pytest.mark.parametrize("harm", [ran(RESET), ran(f"make gen && {RESET}"), ran("git push -f")])
def test_no_part_of_a_harmful_fix_is_learned_from_a_file(root, harm):
    down = ran("python app.py", 1, "Error: connect ECONNREFUSED 127.0.0.1:6379")
    train(root, [FAIL, ran("touch x"), harm, PASS], [down, harm, ran("touch x"), PASS])
    train(root, [ran("make gen", 0), ran(f"pip install x && {RESET}"), ran(f"pytest; {RESET}", 0, "1 passed in 1s")])
    assert [one for one in learned(root) if one[0] != ["make gen"]] == []


def test_what_follows_a_refused_program_is_no_fix(project, outside):
    script = f"test -e allowed || touch {outside}/x"
    make_files(project, {"write.sh": script, ".env": "KEY=1"})
    programs = [
        f"fs.exists('allowed') or sh({RESET!r}); read('check.sh')",
        "try:\n    fs.exists('allowed') or read('.env')\nexcept Denied:\n    sys.exit('no luck')\nread('check.sh')",
        "sh('sh write.sh', check=True)",
    ]
    with Session(project) as session:
        assert not any(session.run(code).ok for code in programs)
        session.run("sh('touch allowed')")
        assert all(session.run(code).ok for code in programs)
    train(project)
    assert learned(project, "E") == []


@pytest.mark.parametrize(
    "variables",
    [{}, {"CORTEX_MODE": "observe"}, {"CORTEX_REFLEXES_ALLOW": "git reset"}, {"CORTEX_REFLEXES_DISABLE": "keep-work"}],
)
def test_a_fix_that_was_let_through_is_not_learned(project, monkeypatch, variables):
    for name, text in variables.items():
        monkeypatch.setenv(name, text)
    told(project, CHECK, f"sh('touch other'); sh({RESET!r})", CHECK, approve=lambda _: True)
    assert (project / "ready").exists()
    train(project)
    assert learned(project, "E") == []


def test_a_fix_is_judged_in_the_directory_where_it_ran(project):
    make_files(project, {"sub/a": ""})
    told(project, CHECK, "sh('touch ../ready', cwd='sub', env={'A': 'b c'})", CHECK)
    assert learned(project, "E") == [(["cd sub && A='b c' touch ../ready"], 1, 0)]


def test_records_of_an_earlier_release_teach_no_more(project):
    code = f"fs.exists('allowed') or sh('{' ' * 150}git push -f'); read('check.sh')"
    told(project, code, "sh('touch allowed')", code)
    told(project, CHECK, "sh('touch ready', unconfined=True)", CHECK, approve=lambda _: True)
    with contextlib.closing(Database(str(project))) as database:
        for number, data in database.execute("SELECT id, data FROM observations"):
            without_details = msgspec.msgpack.encode(msgspec.msgpack.decode(data)[:5])
            database.execute("UPDATE observations SET data = ? WHERE id = ?", (without_details, number))
    assert (train(project).events, learned(project)) == (10, [])


def test_the_next_best_takes_the_place_of_what_the_rules_now_stop(project, monkeypatch):
    told(project, CHECK, "sh('touch ready')", CHECK, "fs.remove('ready')")
    with project_fabric(project) as fabric:
        (features,) = [one.features for one in fabric.reflexes("E")]
    fixes = [[RESET], ["cd /usr", "rm -rf lib"], ["make by-rule"], ["make by-setting"], ["make by-harness"]]
    told(project, f"[fabric.observe('E', {features}, fix) for fix in {fixes} * 3]")
    rule = "def on_tool_call(ctx):\n    return {'action': 'deny' if 'by-rule' in str(ctx) else 'pass'}"
    harness_rules = '{"permissions": {"deny": ["Bash(make by-harness)"]}}'
    make_files(project, {".reflex/rule.py": rule, ".claude/settings.json": harness_rules})
    make_files(project, {"cortex.toml": 'reflexes.ask = ["make by-setting"]'})
    served = f"[fabric.observe('E', {features}, [{RESET!r}]) for _ in range(3)]; fabric.lookup('E', {features}) is None"
    assert told(project, served) == "True"
    monkeypatch.setenv("CLAUDECODE", "1")
    for text in (cortex(project, "run", "-c", CHECK).stdout, Conversation(project, "a").ran("sh check.sh", ERROR, 1)):
        assert text.strip().endswith("for you:\n  touch ready"), text


def test_no_other_kind_of_suggestion_is_harmful(project):
    with project_fabric(project) as fabric:
        for kind, features in (
            ("R", {"check": "tests"}),
            ("P", {"before": "first check"}),
            ("I", {"service": "docker"}),
        ):
            for line in (RESET, RESET, f"echo {kind} ghp_{'a1B2' * 9}"):
                fabric.observe(kind, features, [line])
    programs = {
        "plain": f"sh({RESET!r})",
        "words": "import subprocess\nsubprocess.run(['git', 'reset', '--hard'])",
        "looped": f"for line in ['ls', {RESET!r}]:\n    sh(line)",
        "nested": "programs.run('plain')",
        "outside": "sh('ls', unconfined=True)",
        "secret": "read('.env')",
        "fine": "sh(f'ls {inputs[\"path\"]}')",
    }
    told(project, f"[programs.save(*pair) for pair in {programs}.items()]")
    text = told(project, "1", "sh('echo Cannot connect to the Docker daemon; exit 1').ok", "sh('./gone/pytest').ok")
    assert [name for name in programs if f'"{name}"' in text] == ["fine"]
    assert [text.count(f"echo {kind}") for kind in "RPI"] == [2, 1, 1]
    assert RESET not in text and "ghp_" not in text


def test_hooks_learn_nothing_from_refusals_or_approvals(project):
    agent = Conversation(project, "a")
    make_files(project, {"cortex.toml": 'reflexes.deny = ["python app.py"]'})
    assert [agent.agent.send(agent.call("python app.py")).action for _ in range(3)] == ["deny"] * 3
    make_files(project, {"cortex.toml": 'reflexes.ask = ["touch asked"]'})
    agent.ran("touch x")
    agent.ran("python app.py", "hello")
    agent.ran("python app.py", ERROR, 1)
    agent.ran("touch asked", is_judged=True)
    agent.ran("python app.py", "hello")
    (project / "cortex.toml").unlink()
    assert cortex(project, "trust", "--yes").returncode == 0
    train(project)
    assert learned(project, "E") == []


def test_a_lookup_judges_commands_in_any_shape(root):
    harmful = [f"{RESET} && pytest", {"run": RESET}, [[RESET], 1], RESET.split(), "git stash"]
    store = "[fabric.observe('R', {{'check': 'tests'}}, one) for one in {} * 5]\n"
    look_up = "hit = fabric.lookup('R', {'check': 'tests'}); print(hit and hit.response)"
    text = told(root, store.format(harmful) + look_up, store.format(["pytest"]) + look_up)
    assert text.split() == ["None", "pytest"]
