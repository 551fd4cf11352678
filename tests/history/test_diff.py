"""`Session.diff` and `cortex diff`, checked against the real `git apply`."""

import base64
import json
import os
import random
import re
import shutil
import subprocess
import zlib
from pathlib import Path

import pytest

from cortex import CortexError, Session
from cortex.config.paths import project_directory
from cortex.util.masking import MASK
from entry_points import at_terminal
from hook_payloads import run_hook
from support import CORTEX, cortex, make_files, run_git, tree_of, value

TOKEN = "ghp_" + "a1B2" * 9
LINES = "".join(f"line {number}\n" for number in range(40))
NAMES = ["a", "b", "c d", "d", "d/a", "d/e", "d/e/f", "é ü", 'q"\\', "t\tb", "n\nl", " s ", "\udce9.txt", "x b/y", "-r"]
CONTENTS = [
    b"",
    b"\n",
    b"no newline",
    LINES.encode(),
    LINES.replace("line 7\n", "seven \t\n").encode()[:-1],
    LINES.replace("\n", "\r\n").encode(),
    b"old\rmac\r",
    "café\n".encode("latin-1") + LINES.encode(),
    LINES.encode("utf-16"),
    LINES.encode("utf-8-sig"),
    b"\x1b[31mred\x1b[0m\n\x0c\xe2\x80\xa8\n",
    b"--- a/a\n+++ b/a\n@@ -1 +1 @@\n\\ No newline at end of file\ndiff --git a/a b/a\n",
    bytes(range(256)) * 3,
]
STEPS = [
    *["Path({p!r}).write_bytes({t!r})"] * 3,
    "with open({p!r}, 'ab') as file: file.write({t!r}[:20])",
    "fs.remove({p!r}, recursive=True)",
    "fs.remove({p!r}, recursive=True); write({p!r} + '/a', 'inner')",
    "fs.remove({p!r}, recursive=True); write({p!r}, 'plain')",
    "fs.remove({p!r}, recursive=True); os.symlink('missing-' + {q!r}, {p!r})",
    "fs.move({p!r}, {q!r})",
    "fs.copy({p!r}, {q!r})",
    "os.chmod({p!r}, 0o{m})",
    "sh(['mv', '--', {p!r}, {q!r}])",
]


def as_git_sees(directory):
    """Each file's and link's content, with its type and whether it is executable."""
    found = {path: (int(mode, 8), content) for path, (mode, content) in tree_of(directory).items()}
    return {path: (mode & 0o170100, content) for path, (mode, content) in found.items() if content is not None}


def copy_of(root):
    """A copy without empty directories, which git neither records nor removes."""
    copy = shutil.copytree(root, root.with_name(f"copy{len(os.listdir(root.parent))}"), symlinks=True)
    for directory, _, _ in os.walk(copy, topdown=False):
        if directory != str(copy) and ".git" not in Path(directory).parts and not os.listdir(directory):
            os.rmdir(directory)
    return copy


def applied(patch, directory, *options):
    copy = copy_of(directory)
    done = subprocess.run(
        ["git", "apply", "--allow-empty", *options], cwd=copy, input=patch.encode(), capture_output=True
    )
    assert done.returncode == 0, f"{done.stderr!r}\n{patch[:5000]}"
    return as_git_sees(copy)


def assert_applies(patch, old, new, left_out=()):
    """Both ways, byte for byte. The paths that are `left_out` stay as they are."""
    for start, end, options in ((old, new, ()), (new, old, ("-R",))):
        wanted = {path: file for path, file in as_git_sees(end).items() if path not in left_out}
        wanted |= {path: file for path, file in as_git_sees(start).items() if path in left_out}
        assert applied(patch, start, *options) == wanted, patch[:5000]


def unpacked(patch):
    """The patch, followed by what its binary parts hold, without NUL bytes."""
    parts = re.findall(r"(?m)^(?:literal|delta) \d+\n((?:.+\n)+)", patch)
    packed = (b"".join(base64.b85decode(line[1:]) for line in part.splitlines()) for part in parts)
    return patch + "".join(zlib.decompressobj().decompress(one).replace(b"\0", b"").decode("latin-1") for one in packed)


def files_of(root, *arguments):
    done = cortex(root, "diff", "--json", *arguments)
    assert done.returncode == 0, done.stderr
    return {file["path"]: file for file in json.loads(done.stdout)["files"]}


def names_in(patch):
    return re.findall(r"(?m)^diff --git \S+ b/(\S+)", patch)


@pytest.mark.parametrize("seed", range(6))
def test_git_applies_the_net_change_of_any_turns(session, root, seed):
    chance = random.Random(seed)
    make_files(root, {name: chance.choice(CONTENTS) for name in NAMES if name not in ("d", "d/e", "b")})
    os.symlink("missing", root / "b")
    starts = {}
    for _ in range(6):
        steps = [
            chance.choice(STEPS).format(
                p=chance.choice(NAMES), q=chance.choice(NAMES), t=chance.choice(CONTENTS), m=chance.choice([700, 755])
            )
            for _ in range(chance.randint(1, 8))
        ]
        lines = [f"with contextlib.suppress(OSError):\n    {step}" for step in steps]
        ending = chance.choice(["", "", "", "fail", "undo", "redo", "transaction"])
        if ending == "transaction":
            lines.insert(1, "with transaction() as t: write('new', ''); fs.remove('d', recursive=True); t.rollback()")
        before = copy_of(root)
        result = session.run("\n".join(["import contextlib", *lines, "1 / 0" * (ending == "fail")]), atomic=True)
        starts[result.turn] = before
        if ending in ("undo", "redo") and result.changed:
            undone = session.undo(result.turn)
            if ending == "redo":
                session.undo(undone.turn)
    assert_applies(session.diff(), starts[1], root)
    since = chance.choice(list(starts))
    assert_applies(session.diff(since), starts[since], root)


def test_piped_output_is_exact_and_a_terminal_gets_escapes_and_colours(session, root):
    make_files(root, {"latin": "thé au café\n".encode("latin-1")})
    old = copy_of(root)
    value(
        session, r"write('a', '\x1b[31mx\x1b]0;t\x07\r\n'); Path('bin').write_bytes(b'\0\1'); edit('latin', 'au', 'ou')"
    )
    piped = subprocess.run([*CORTEX, "diff"], cwd=root, capture_output=True, env=os.environ | {"LC_ALL": "C"}).stdout
    assert piped.decode() == session.diff()
    assert_applies(piped.decode(), old, root)
    with at_terminal(root, "diff") as terminal:
        assert terminal.finish() == 0
    assert "\x1b[32m+\\x1b[31mx\\x1b]0;t\\x07" in terminal.screen
    assert "+thé ou café" in terminal.screen
    assert "GIT binary patch" not in terminal.screen


def test_one_edit_in_a_large_file_makes_a_small_patch(session, root):
    make_files(root, {"data": random.Random(0).randbytes(17 << 20)})
    old = copy_of(root)
    value(session, "sh('echo more >> data')")
    patch = session.diff()
    assert len(patch) < 1000
    assert_applies(patch, old, root)


def test_a_binary_patch_applies_in_a_sha256_repository(session, root):
    run_git(root, "init", "-q", "--object-format=sha256")
    old = copy_of(root)
    value(session, r"Path('bin').write_bytes(b'\0\1'); sh('git add bin && git commit -qm one')")
    assert names_in(session.diff()) == ["bin"]
    assert_applies(session.diff(), old, root)


def test_a_moved_directory_is_shown_as_renames(session, root):
    make_files(root, {"src/__init__.py": "", "src/sub/__init__.py": "", "src/a.py": LINES, "src/b": b"\0", "c": "c\n"})
    old = copy_of(root)
    value(session, "sh('mv src lib; mv c d')")
    value(session, "edit('lib/a.py', 'line 7', 'seven')")
    files = files_of(root)
    assert {path: file["old_path"] for path, file in files.items()} == {
        "d": "c",
        **{f"lib/{name}": f"src/{name}" for name in ("__init__.py", "sub/__init__.py", "a.py", "b")},
    }
    assert [files["lib/a.py"][key] for key in ("status", "added", "removed")] == ["renamed", 1, 1]
    assert re.search(
        r"src/a.py -> lib/a.py +\+1 -1\n.*\n5 files changed, \+1 -1\n$", cortex(root, "diff", "--stat").stdout, re.S
    )
    assert_applies(session.diff(), old, root)


def test_a_secret_file_stays_hidden_when_it_is_moved_copied_or_packed(session, root):
    script = """case $1 in
1) cp .env copy; cat .env a > longer; tar cf packed.tar .env; mv conf/.npmrc moved;;
2) echo more >> copy; echo more >> moved; echo two >> a; touch empty;;
3) echo NEW_SETTING=1 >> .env.example;;
esac"""
    secret_files = {".env": "PORT_NUMBER=3000\nNAME=hidden-value\n", "conf/.npmrc": "k=v", "blank.env": ""}
    make_files(root, {"go.sh": script, "a": "one\n", ".env.example": "PORT_NUMBER=3000\nNAME=\n", **secret_files})
    old = copy_of(root)
    for step in "123":
        value(session, f"sh('sh go.sh {step}')")
    for text in (session.diff(), session.diff(2), cortex(root, "show", "1").stdout, cortex(root, "show", "2").stdout):
        assert "hidden-value" not in unpacked(text)
        assert "k=v" not in unpacked(text)
    left_out = ["conf/.npmrc", "copy", "longer", "moved", "packed.tar"]
    assert_applies(session.diff(), old, root, left_out)
    assert re.findall(r"Left out of the patch: (.*)\. A secret", cortex(root, "diff").stderr) == left_out


def test_a_masked_value_is_never_shown_and_its_mask_never_applied(session, root):
    key = "-----BEGIN PRIVATE KEY-----\n" + "".join(f"{letter * 64}\n" for letter in "ABCDEFGHIJKL")
    near = f"{TOKEN}\none\ntwo\nthree\n"
    make_files(root, {"adjacent": near, "near": near, "removed": near, "key.txt": key, "a": ""})
    old = copy_of(root)
    program = """
token = inputs['token']
write('added', f'visible\\n{token}\\n'); write('removed', 'one\\n'); write('a', 'plain')
Path('wide').write_bytes(token.encode('utf-16')); Path('binary').write_bytes(b'\\0\\xff' + token.encode())
sh("sed -i s/one/1/ adjacent; sed -i s/three/3/ near; sed -i /^HHH/d key.txt")"""
    value(session, program, inputs={"token": TOKEN})
    patch = session.diff()
    assert TOKEN not in unpacked(patch)
    assert "H" * 64 not in patch
    assert f"# +visible\n# +{MASK}\n" in patch
    assert_applies(patch, old, root, left_out=["added", "removed", "wide", "binary", "key.txt"])


def test_what_has_no_copy_is_named_and_the_rest_applies(session, root):
    make_files(root, {"damaged": "x" * (2 << 20), "d/.env": "NAME=hidden", "private": "", "a": "1\n"})
    old = copy_of(root)
    program = "write('damaged', 'y'); write('a', '2'); sh('chmod 600 private; mkfifo pipe; truncate -s 300M huge')"
    make_files(root, {"go.sh": "rm -r d go.sh; echo > d"})
    value(session, f"{program}; sh('sh go.sh')")
    for name in ("huge", "pipe"):
        (root / name).unlink()
    (saved,) = (path for path in Path(project_directory(str(root)), "contents").iterdir() if path.stat().st_size)
    saved.write_bytes(b"")
    reasons = {path: file["left_out"] for path, file in files_of(root).items() if file["left_out"]}
    assert reasons == {
        "d": "dependent",
        "d/.env": "secret",
        "damaged": "damaged",
        "huge": "not_saved",
        "pipe": "special",
        "private": "permissions",
    }
    assert_applies(session.diff(paths=["a", "d", "damaged", "huge", "pipe", "private"]), old, root, reasons)


def test_a_large_directory_is_named_and_a_saved_file_in_it_applies(session, root):
    make_files(root, {f"node_modules/x/{number}": "old\n" for number in range(501)})
    value(session, "sh('mktemp -p node_modules'); write('node_modules/x/7', 'seven')")
    patch = session.diff()
    assert patch.startswith("# Left out of the patch: node_modules. A large directory")
    subprocess.run(["git", "apply", "-R"], cwd=root, input=patch.encode(), check=True)
    assert (root / "node_modules/x/7").read_text() == "old\n"


def test_changes_by_others_between_turns_are_pointed_out(session, root):
    value(session, "write('a', 'agent\\n'); write('b', '1\\n'); write('c', '1\\n')")
    (root / "a").write_text("agent\nuser\n")
    with Session(root, id="other") as other:
        value(other, "fs.append('b', 'other\\n'); write('theirs', '')")
    value(session, "for name in 'abc': fs.append(name, 'more\\n')")
    assert re.findall(r"(?m)^# (.*)", session.diff()) == [
        "a also shows changes that you or another program made between turns 1 and 3",
        "b also shows changes that turn 2 of the session other made between turns 1 and 3",
    ]
    assert names_in(session.diff()) == ["a", "b", "c"]
    assert "#" not in session.diff(since=3)
    assert "a also shows changes" in cortex(root, "diff", "--stat").stderr


def test_an_undo_counts_whichever_session_ran_it(session, root):
    value(session, "write('a', '1')")
    turn = session.run("write('b', '1')").turn
    with Session(root) as other:
        undone = other.undo(turn)
        assert (names_in(session.diff()), names_in(other.diff())) == (["a"], ["b"])
        other.undo(undone.turn)
        assert (names_in(session.diff()), other.diff()) == (["a", "b"], "")


def test_paths_and_since_choose_part_of_the_change(session, root):
    assert session.diff() == session.diff(since=1) == ""
    value(session, "for name in ('a.md', 'ab', 'src/a.md', 'src/[id]/b.py', 'src/[id]/c.md'): write(name, '1')")
    value(session, "write('ab', '2')")
    assert names_in(session.diff(paths="ab")) == names_in(session.diff(2)) == ["ab"]
    assert names_in(session.diff(paths=root / "src/[id]")) == ["src/[id]/b.py", "src/[id]/c.md"]
    assert names_in(session.diff(paths=[Path("ab"), "src/*.md"])) == ["ab", "src/a.md"]
    run_git(root, "init", "-q")
    assert list(files_of(root / "src", "*.md", "../ab")) == ["ab", "src/[id]/c.md", "src/a.md"]
    assert list(files_of(root / "src/[id]", "*.py")) == ["src/[id]/b.py"]
    for wrong, message in (
        ({"since": "1"}, "since must be"),
        ({"since": 9}, "no turn 9"),
        ({"paths": 3}, "paths must be"),
        ({"paths": "../x"}, "not a path in the project"),
    ):
        with pytest.raises(CortexError, match=message):
            session.diff(**wrong)


def test_a_tool_can_ask_for_the_diff_during_a_turn(root):
    with Session(root, tools={"review": lambda: session.diff()}) as session:
        value(session, "write('a', '1')")
        patch = value(session, "write('b', '1'); tools.review()")
    assert names_in(patch) == ["a"]
    assert "# Turn 2 has not ended" in patch


@pytest.mark.parametrize("is_announced", [True, False])
def test_the_default_is_the_newest_conversation(root, is_announced):
    def hook(event, tool, **arguments):
        payload = {"hook_event_name": event, "session_id": "chat", "cwd": str(root), "tool_name": tool}
        assert run_hook(root, "claude", payload | {"tool_input": arguments}).returncode == 0

    with Session(root, id="earlier") as earlier:
        value(earlier, "write('earlier', '1')")
    with Session(root, id="server") as server:
        if is_announced:
            hook("PreToolUse", "mcp__cortex__code_mode", code="write('program', '1')")
        value(server, "write('program', '1')")
        hook("PreToolUse", "Write", file_path=str(root / "native"), content="1")
        (root / "native").write_text("1")
        if not is_announced:
            value(server, "read('native')")
    done = cortex(root, "diff")
    assert names_in(done.stdout) == ["native", "program"]
    assert done.stderr.splitlines() == [
        "cortex: turns 2 to 3 of the sessions claude-chat, server",
        "cortex: not shown: what the session earlier changed. `--since 1` shows every session from that turn on",
    ]
    if is_announced:
        assert list(files_of(root, "--since", "1")) == ["earlier", "native", "program"]
        assert list(files_of(root, "--session", "server")) == ["program"]
        assert "no session 'sever'" in cortex(root, "diff", "--session", "sever").stderr
