import io
import json
import re
import shutil
import signal
import tarfile
import threading
import tomllib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from agents.services import score, typesafe
from cortex.cli import dispatch
from cortex.config.trust.policy import AcceptedPolicy
from cortex.reflexes.project import fetching, manage
from cortex.types import CortexError
from cortex_sdk.kernel import landlock_version
from entry_points import at_terminal
from support import cortex, make_files

pytestmark = pytest.mark.skipif(not landlock_version(), reason="project rules need trust without Landlock")

PYTHON = "def on_tool_call(ctx):\n    return {'action': 'deny', 'reason': 'No.'}\n"
MANIFEST = {"name": "pack", "entry": "bin/main.sh", "files": ["answer"], "capabilities": {"network": True}}
SHARED = {
    "one.py": PYTHON,
    "two.mjs": "export default { name: 'two' }",
    "pack/reflex.json": json.dumps(MANIFEST),
    "pack/bin/main.sh": 'cat "$(dirname "$0")/../answer"',
    "pack/answer": '{"action": "deny", "reason": "No."}',
    "escape/reflex.json": json.dumps({"entry": "../one.py"}),
    "misnamed/reflex.json": json.dumps({"name": "../out", "entry": "reflex.json"}),
    "page.py": "<!DOCTYPE html>",
    "broken.py": "def (",
    "me/rules/HEAD/pack/one.py": PYTHON,
    "me/rules/v2/one.py": "# v2",
}


@pytest.fixture
def shared(tmp_path):
    make_files(tmp_path / "shared", SHARED)
    return tmp_path / "shared"


@pytest.fixture
def url(shared, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=shared)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def action(root, command):
    return json.loads(cortex(root, "check", "--json", command).stdout)["action"]


def statuses(root):
    return {row["name"]: row["status"] for row in json.loads(cortex(root, "reflex", "list", "--json").stdout)}


@pytest.mark.parametrize("language", ["python", "shell", "javascript"])
def test_a_new_rule_works_is_listed_and_can_be_removed(root, language):
    if language == "javascript" and not shutil.which("node"):
        pytest.skip("needs node")
    assert cortex(root, "reflex", "new", "mine", "--lang", language).returncode == 0
    assert (action(root, "echo mine-example"), action(root, "ls"), statuses(root)["mine"]) == ("deny", "pass", "on")
    assert "exists already" in cortex(root, "reflex", "new", "mine", "--lang", language).stderr
    assert cortex(root, "reflex", "remove", "mine").returncode == 0
    listed = cortex(root, "reflex", "list")
    assert "no-secrets" in listed.stdout and "mine" not in listed.stdout + listed.stderr


@pytest.mark.parametrize(
    ("base", "source"),
    [("shared", "one.py"), ("shared", "pack"), ("url", "one.py"), ("url", "pack"), ("url", "pack/reflex.json")],
)
def test_add_shows_first_and_writes_only_with_consent(root, request, base, source):
    source, is_pack = f"{request.getfixturevalue(base)}/{source}", "pack" in source
    refused = cortex(root, "reflex", "add", source)
    assert (refused.returncode, list(root.iterdir())) == (2, [])
    assert "No." in refused.stdout and f"Declared capabilities: {'network' if is_pack else 'none'}" in refused.stdout
    assert cortex(root, "reflex", "add", source, "--yes").returncode == 0
    assert action(root, "ls") == "deny"
    assert statuses(root)["pack" if is_pack else "one"] == ("untrusted" if is_pack else "on")


@pytest.mark.parametrize(("keys", "code"), [("y\n", 0), ("\n", 1)])
def test_add_asks_at_a_terminal(root, shared, keys, code):
    with at_terminal(root, "reflex", "add", str(shared / "one.py")) as terminal:
        terminal.expect("def on_tool_call")
        terminal.expect("[y/N] ")
        terminal.type(keys)
        assert (terminal.finish(), (root / ".reflex/one.py").exists()) == (code, not code)


def test_a_module_is_listed_and_unlisted_beside_what_was_there(root, shared):
    config = {"reflexes": [{"source": "./a.mjs", "with": {"n": 1}}], "other": True}
    make_files(root, {".reflex/config.json": json.dumps(config), ".reflex/a.mjs": ""})
    cortex(root, "reflex", "add", str(shared / "two.mjs"), "-y")
    assert json.loads((root / ".reflex/config.json").read_text())["reflexes"] == [*config["reflexes"], "./two.mjs"]
    cortex(root, "reflex", "remove", "two")
    assert json.loads((root / ".reflex/config.json").read_text()) == config and not (root / ".reflex/two.mjs").exists()


def test_github_names_a_raw_file(url, monkeypatch):
    monkeypatch.setattr(fetching, "_GITHUB", url)
    for source, content in (("github:me/rules/pack/one.py", PYTHON), ("github:me/rules/one.py@v2", "# v2")):
        path, files = fetching.fetch(source, ".")
        assert (path, files[path].content.decode()) == (".reflex/one.py", content)
    for source in ("github:me", "github:me/rules/../x.py"):
        with pytest.raises(CortexError, match="expected github:owner/repo/path"):
            fetching.fetch(source, ".")


MODULE = "export default { name: 'js', onToolCall: () => ({ action: 'deny', reason: 'No.' }) }"
SCRIPT = '#!/bin/sh\necho \'{"action": "deny", "reason": "No."}\''
UNBUILT = {"reflex.json": '{"entry": "dist/index.js"}', "src/index.ts": f"{MODULE} as object"}
WITH_HELPER = {"src/index.mjs": "export { default } from '../lib/a.mjs' // onToolCall", "lib/a.mjs": MODULE}
SEVERAL = {".reflex/a.py": PYTHON, "reflexes/b/index.mjs": MODULE, "reflexes/c/reflex.json": '{"entry": "run"}'}
CLUTTER = {"README.md": MODULE, "setup.py": "print(1)", "test/a.mjs": MODULE, "eslint.config.js": "export default []"}


@pytest.fixture
def publish(shared, url, monkeypatch):
    """Serves a repository's files and its archive at the paths that GitHub has for them."""
    monkeypatch.setattr(fetching, "_GITHUB", f"{url}/raw")
    monkeypatch.setattr(fetching, "_GITHUB_ARCHIVES", f"{url}/archives")

    def publish(files, ref="HEAD"):
        make_files(directory := shared / "raw/you/guard" / ref, CLUTTER | files)
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
            archive.add(directory, "guard-1a2b3c")
        make_files(shared, {f"archives/you/guard/tar.gz/{ref}": packed.getvalue()})
        return directory

    return publish


@pytest.fixture
def here(root, capsys):
    """Runs the command line in this process, where GitHub's addresses are replaced."""
    handler = signal.getsignal(signal.SIGTERM)
    yield lambda *arguments: (dispatch(["-C", str(root), *arguments]), "".join(capsys.readouterr()))
    signal.signal(signal.SIGTERM, handler)


@pytest.mark.parametrize(
    ("files", "given", "added"),
    [
        ({"no-sudo.mjs": MODULE}, "", "no-sudo.mjs"),
        ({"index.mjs": MODULE}, ".git", "guard.mjs"),
        ({"check": SCRIPT}, "", "check"),
        ({".reflex/one.py": PYTHON}, "", "one.py"),
        ({".reflex/one.py": PYTHON}, "/.reflex", "one.py"),
        ({"rule.py": f"import _words\n{PYTHON}", "_words.py": ""}, "", "guard"),
        ({f"reflexes/typed/{name}": text for name, text in UNBUILT.items()}, "", "typed"),
        (UNBUILT, "", "guard"),
        (WITH_HELPER, "", "guard"),
        (SEVERAL, "/reflexes/b/", "b.mjs"),
        (SEVERAL, "/a", "a.py"),
    ],
)
def test_a_repository_is_searched_for_its_rule(root, publish, here, files, given, added):
    publish(files)
    code, shown = here("add", f"github:you/guard{given}", "--yes")
    assert code == 0 and shown.index("No.") < shown.index(f"Added .reflex/{added}."), shown
    assert json.loads(here("check", "--json", "ls")[1])["reason"] == "No."


@pytest.mark.parametrize(
    "given", ["github:you/guard/sub@v2", "github:you/guard#v2", "https://github.com/you/guard/tree/v2/sub"]
)
def test_a_ref_is_followed(publish, given):
    publish({"sub/one.py": PYTHON})
    publish({"sub/two.py": PYTHON}, "v2")
    assert fetching.fetch(given, ".")[0] == ".reflex/two.py"


@pytest.mark.parametrize("kind", ["github", "path", "url"])
def test_several_rules_are_named_and_each_name_works(root, publish, here, url, kind):
    directory = publish(SEVERAL | {"reflexes/c/run": SCRIPT})
    given = {"github": "github:you/guard", "path": str(directory), "url": f"{url}/raw/you/guard/HEAD"}[kind]
    code, shown = here("add", given, "--yes")
    assert (code, "holds 3 rules" in shown, list(root.iterdir())) == (2, True, [])
    for choice in re.findall(r"(?m)^  cortex add (.*)", shown):
        code, shown = here("add", choice, "--yes")
        assert code == 0, shown
    assert {path.name for path in (root / ".reflex").iterdir()} == {"a.py", "b.mjs", "c", "config.json"}


@pytest.mark.parametrize(
    ("given", "message"),
    [("you/other", "no such public repository"), ("you/guard/gone", "no such file"), ("you/guard", "holds no rule")],
)
def test_a_repository_without_the_rule_says_so(publish, given, message):
    publish({"test/a.mjs": ""})
    with pytest.raises(CortexError, match=message):
        fetching.fetch(f"github:{given}", ".")


def test_adding_a_script_that_is_in_place_lists_it(root, here):
    make_files(root, {".reflex/own.sh": SCRIPT})
    assert ".reflex/own.sh looks like a project rule" in here("check", "ls")[1]
    assert here("add", "./own.sh", "--yes")[0] == 0
    assert here("check", "ls")[0] == 1 and "already" in here("add", "./own.sh")[1]


def test_every_name_of_agentreflex_can_be_added(root, here):
    names = "no-secrets no-rm-rf ask-on-prod stay-in-repo no-curl-bash no-force-push prefer-rg conventional-commits"
    for name in (*names.split(), "recover"):
        assert here("add", name)[0] == 0
    assert {statuses(root)[name] for name in ("prefer-rg", "recover")} == {"on"}
    settings = (root / "cortex.toml").read_text()
    code, shown = here("reflex", "remove", "recover", "--yes")
    assert (code, "cortex undo" in shown, (root / "cortex.toml").read_text()) == (1, True, settings)


def test_jev_is_decide(root, here, monkeypatch):
    """The provider is scripted."""
    make_files(root, {"activities.json": '["build"]'})
    kind = {"type": "choice", "choice": "shell", "confidence": 1, "probabilities": {"shell": 1, "llm": 0}}
    questions = (
        "--choice",
        "kind: shell|llm",
        "Which?",
        "--score",
        "How early?",
        "--levels",
        "first: a|mid: b|last: c",
    )
    with typesafe(monkeypatch, {"kind": kind, "score": score(2)}) as requests:
        code, shown = here("jev", "--state", "@activities.json", *questions)
    assert (code, requests[0]["state"]) == (0, ["build"]) and "kind: shell, confidence 1.00" in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("add URL/gone.py", "HTTP 404"),
        ("add URL/page.py", "web page"),
        ("add URL/broken.py", "SyntaxError"),
        ("add URL/escape", "not a plain file"),
        ("add URL/misnamed", "cannot name a rule"),
        ("add ./gone.py", "not a file or a directory"),
        ("add file:///gone.py", "must start with https://"),
        ("add prefer-gr", "'prefer-rg'"),
        ("remove no-secret", "'no-secrets'"),
        ("remove ..", "there is no rule"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(root, url, arguments, message):
    done = cortex(root, "reflex", *arguments.replace("URL", url).split(), "--yes")
    assert (done.returncode, list(root.iterdir())) == (2, [])
    assert message in done.stderr


def test_built_ins_are_switched_in_the_settings(root):
    make_files(root, {"cortex.toml": "# ours\n"})
    cortex(root, "reflex", "add", "conventional-commits")
    assert action(root, "git commit -m stuff") != "pass" and statuses(root)["conventional-commits"] == "on"
    assert "is off" in cortex(root, "reflex", "remove", "conventional-commits").stdout
    assert action(root, "git commit -m stuff") == "pass"
    assert "cortex trust" in cortex(root, "reflex", "remove", "no-secrets").stdout
    assert action(root, "cat .env") == "deny"
    cortex(root, "reflex", "remove", "no-secrets", "--yes")
    assert action(root, "cat .env") == "pass"
    cortex(root, "reflex", "add", "no-secrets")
    assert action(root, "cat .env") == "deny" and (root / "cortex.toml").read_text().startswith("# ours\n")


def test_removing_one_built_in_trusts_no_other_entry(root):
    make_files(root, {"cortex.toml": 'reflexes.disable = ["no-secrets"]'})
    assert "cortex trust" in cortex(root, "reflex", "remove", "sudo", "--yes").stdout
    assert action(root, "cat .env") == "deny"


def test_while_a_command_runs_the_users_change_holds_and_the_agents_stays_waiting(root):
    AcceptedPolicy(str(root)).commands_start("s/1")
    make_files(root, {"cortex.toml": "# planted", ".reflex/planted.py": PYTHON})
    cortex(root, "reflex", "new", "mine")
    assert statuses(root).items() >= {"mine": "on", "planted": "waiting"}.items()
    assert "is waiting" in cortex(root, "reflex", "add", "prefer-rg").stderr


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", '[reflexes]\nenable = ["b"]\n'),
        ('mode = "enforce" # note\n', 'mode = "enforce" # note\n\n[reflexes]\nenable = ["b"]\n'),
        (
            "[reflexes] # note\ndeny = []\n\n# On limits\n[limits]\n",
            '[reflexes] # note\ndeny = []\nenable = ["b"]\n\n# On limits\n[limits]\n',
        ),
        (
            '# enable = ["x"]\n[reflexes]\nenable = [\n  "a]", # why\n]\n',
            '# enable = ["x"]\n[reflexes]\nenable = [\n  "a]", # why\n  "b",\n]\n',
        ),
        ('reflexes.deny = ["x"]\n[limits]\n', 'reflexes.deny = ["x"]\nreflexes.enable = ["b"]\n[limits]\n'),
        ("reflexes = { enable = [] } # note\n", 'reflexes = { enable = ["b"] } # note\n'),
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_an_edit_of_the_settings_keeps_their_comments_and_layout(before, after, line_end):
    edited = manage.with_name(before.replace("\n", line_end), "enable", "b", listed=True)
    assert edited == (after.replace("\n", line_end) if before else after)


@pytest.mark.parametrize(
    "text",
    [
        'mode = "enforce" # note',
        'reflexes = { deny = ["x"] }',
        'reflexes.deny = ["x"]\nmode = "off"\nreflexes.ask = ["y"]',
        'reflexes.deny = ["x"]\nmode = "off"\nreflexes.enable = ["a"]',
        "[reflexes]\r\n# note\n[limits]\r\n",
        '[reflexes]\ndeny = ["x"]\n# note',
    ],
)
def test_a_name_is_added_and_removed_in_any_spelling_of_the_settings(text):
    wanted = tomllib.loads(text)
    names = wanted.setdefault("reflexes", {}).setdefault("enable", [])
    added = manage.with_name(text, "enable", "b", listed=True)
    assert tomllib.loads(manage.with_name(added, "enable", "b", listed=False)) == wanted
    names.append("b")
    assert tomllib.loads(added) == wanted and added.count("# note") == text.count("# note")


def test_removing_a_name_keeps_the_comments_on_the_others():
    text = '[reflexes]\ndisable = [\n  "a",\n  "b", # why\n  "a",\n]\n'
    assert manage.with_name(text, "disable", "a", listed=False) == '[reflexes]\ndisable = [\n  "b", # why\n]\n'


def test_an_edit_keeps_a_link_and_the_permissions(root):
    make_files(root, {"settings/ours.toml": ""})
    (root / "settings/ours.toml").chmod(0o640)
    (root / "cortex.toml").symlink_to("settings/ours.toml")
    cortex(root, "reflex", "add", "prefer-rg")
    assert "prefer-rg" in (root / "settings/ours.toml").read_text()
    assert (root / "cortex.toml").stat().st_mode & 0o777 == 0o640


def test_removing_a_rule_that_the_appetite_has_off_trusts_the_entry(root):
    make_files(root, {"cortex.toml": 'appetite = "bold"'})
    cortex(root, "trust", "--yes")
    assert "is off" in cortex(root, "reflex", "remove", "reset-hard", "--yes").stdout
    assert cortex(root, "trust").stdout == "Nothing is waiting for trust.\n"


@pytest.mark.parametrize("settings", ['appetite = "bold"', 'reflexes.disable = ["keep-work"]'])
def test_adding_a_rule_turns_it_on_whatever_had_it_off(root, settings):
    make_files(root, {"cortex.toml": settings})
    cortex(root, "trust", "--yes")
    assert cortex(root, "check", "git reset --hard").returncode == 0
    assert "now on" in cortex(root, "reflex", "add", "reset-hard").stdout
    assert "on already" in cortex(root, "reflex", "add", "reset-hard").stdout
    assert cortex(root, "check", "git reset --hard").returncode == 1


@pytest.mark.parametrize("codec", ["utf-16", "utf-16-be", "utf-32", "utf-8-sig", "cp1252"])
def test_settings_are_edited_in_the_encoding_that_they_were_saved_in(root, codec):
    text = "# Einstellungen für das Projekt\r\n[reflexes]\r\nenable = []\r\n"
    (root / "cortex.toml").write_bytes(text.encode(codec))
    done = cortex(root, "reflex", "add", "conventional-commits")
    assert done.returncode == 0, done.stderr
    assert (root / "cortex.toml").read_bytes() == text.replace("[]", '["conventional-commits"]').encode(codec)
