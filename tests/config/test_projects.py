"""Which data a project gets after it was renamed, copied, deleted or replaced."""

import json
import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgspec.structs import replace

from cortex import CortexError, Session
from cortex.config import loading
from cortex.config.directories import data_directory
from cortex.config.paths import RECORD, default_name, project_directory
from cortex.config.projects import places
from cortex.config.trust.policy import AcceptedPolicy
from cortex.fabric import project_fabric
from cortex.server.turns import Turns
from support import eventually, make_files, run_git, tree_of, value

STRICT, LOOSE = '[reflexes]\ndeny = ["make deploy"]\n', 'mode = "off"\n'


def data_of(root):
    return project_directory(str(root), create=True)


def shell(directory, command):
    subprocess.run(command, shell=True, cwd=directory, check=True)


def test_a_renamed_project_keeps_history_state_and_what_it_learned(tmp_path):
    make_files(old := tmp_path / "code/shop", {"a.txt": "one"})
    with Session(old, id="chat") as session:
        value(session, "state['n'] = 1; sh('echo two > a.txt')")
    with project_fabric(old) as fabric:
        fabric.observe("P", {"hour": 9}, "sales")
    shell(tmp_path, "mv code/shop code/store && mv code src && mkdir -p code/shop")
    with Session(old, id="chat") as session:
        assert value(session, "len(state)") == 0
        with pytest.raises(CortexError):
            session.undo()
    with Session(new := tmp_path / "src/store", id="chat") as session:
        assert value(session, "state['n']") == 1
        assert session.undo().changed == ["a.txt"]
    with project_fabric(new) as fabric:
        assert fabric.observe("P", {"hour": 9}, "sales").hits == 2
    assert [(path.name, path.read_text()) for path in new.iterdir()] == [("a.txt", "one")]


@pytest.mark.parametrize("order", [sorted, lambda names: sorted(names, reverse=True)], ids=["a first", "a last"])
@pytest.mark.parametrize(
    ("command", "owners"),
    [
        ("rm -r a && mkdir a", {"a": None, "b": "b"}),
        ("rm -r a && mkdir c", {"b": "b", "c": None}),
        ("mv a old && mv b a", {"a": "b", "old": "a"}),
        ("mv a old && mv unused a", {"a": None, "old": "a"}),
        ("rm -r a && mv unused a", {"a": None}),
        ("mv a t && mv b a && mv t b", {"a": "b", "b": "a"}),
        ("cp -a a copy", {"a": "a", "copy": None}),
        ("mv a old && cp -a old a", {"a": None, "old": "a"}),
        ("cp -a a copy && rm -r a", {"copy": None}),
        ("rm -rf a/.git && git init -q a", {"a": "a"}),
    ],
)
def test_data_follows_the_directory(tmp_path, command, owners, order):
    shell(tmp_path, "mkdir a b unused && git init -q a")
    before = {name: data_of(tmp_path / name) for name in "ab"}
    shell(tmp_path, command)
    after = {name: data_of(tmp_path / name) for name in order(owners)}
    names = {directory: name for name, directory in before.items()}
    assert {name: names.get(directory) for name, directory in after.items()} == owners
    assert len(set(after.values())) == len(after)
    assert {name: data_of(tmp_path / name) for name in owners} == after
    assert all(map(os.path.isdir, before.values()))


def test_a_project_that_comes_back_finds_its_data(tmp_path):
    shell(tmp_path, "mkdir a b")
    first = data_of(tmp_path / "a")
    shell(tmp_path, "mv a old && mv b a")
    second, _ = data_of(tmp_path / "a"), data_of(tmp_path / "old")
    shell(tmp_path, "mv a b && mv old a")
    assert (data_of(tmp_path / "a"), data_of(tmp_path / "b")) == (first, second)


def test_a_move_to_another_file_system_keeps_the_data_and_a_copy_there_does_not(root):
    make_files(root, {"a.txt": ""})
    eventually(lambda: places.look(str(root)).changed)
    data = data_of(root)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        shell(other, f"cp -a {root} copy")
        assert data_of(f"{other}/copy") != data
        shell(other, f"mv {root} moved")
        assert (data_of(f"{other}/moved") == data) == (os.stat(other).st_dev != root.parent.stat().st_dev)


def test_looking_makes_nothing_and_data_without_a_record_is_adopted(root):
    data = project_directory(str(root))
    assert data == f"{data_directory()}/projects/{default_name(str(root))}"
    assert not os.path.exists(data_directory())
    make_files(data, {"trust.json": "{}"})
    assert project_directory(str(root)) == data
    assert project_directory(str(root.rename(root.with_name("new")))) == data


@pytest.mark.parametrize("content", ["", '{"format": 2}'])
def test_an_unreadable_record_loses_nothing(root, content):
    data = data_of(root)
    data_of(new := root.rename(root.with_name("new")))
    Path(data, RECORD).write_text(content)
    assert data_of(new) == data
    assert json.loads(Path(data, RECORD).read_text())["format"] == (2 if content else 1)


def test_data_restored_from_a_backup_is_found_by_its_path(root, home):
    data = data_of(root)
    eventually(lambda: places.look(data).changed)
    shell(home, f"mv cortex lost && cp -a lost cortex && mv {root} {root}.lost && cp -a {root}.lost {root}")
    assert data_of(root) == data


@pytest.mark.parametrize(
    ("system", "old", "new", "is_same"),
    [
        ("ext4", {}, {"device": 99, "mount": b"/work"}, True),
        ("ext4", {}, {"born": 300.0}, False),
        ("ext4", {}, {"inode": 8}, False),
        ("ext4", {"born": None}, {"born": None, "device": 99, "modified": 5}, True),
        ("ext4", {"born": None}, {"born": None, "inode": 8}, False),
        ("ext4", {}, {"born": None, "modified": 5}, True),
        ("exfat", {}, {"inode": 8}, True),
        ("exfat", {}, {"born": 300.0}, False),
        ("fuse.sshfs", {"born": None}, {"born": None, "inode": 8, "device": 99}, True),
        ("overlay", {"born": 50.0}, {"born": 300.0}, True),
        ("overlay", {}, {"born": 300.0}, False),
        ("overlay", {}, {"inode": 8}, False),
        ("apfs", {}, {"born": 1.0}, True),
    ],
)
def test_what_counts_as_another_directory_at_one_path(root, system, old, new, is_same):
    seen = replace(places.look(str(root)), inode=7, born=200.0, mount_born=100.0, file_system=system)
    assert places.is_same(replace(seen, **old), replace(seen, **new)) == is_same


def test_processes_that_open_a_new_project_at_once_agree(root):
    data_of(root)
    shell(root.parent, "mv project old && mkdir project")
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(data_of, [root] * 8))) == 1


# Trust


def mode_of(root):
    return loading.load(str(root), {}).settings.mode


def test_trust_follows_a_rename_and_no_replacement_gets_it(root):
    make_files(root, {"cortex.toml": LOOSE})
    loading.accept(str(root), loading.load(str(root), {}).withheld)
    shell(root.parent, "mv project new && cp -a new project")
    assert (mode_of(root), mode_of(root.with_name("new"))) == ("enforce", "off")


def test_a_waiting_rule_still_waits_after_an_open_policy_has_seen_the_rename(root):
    policy = AcceptedPolicy(str(root))
    policy.commands_start()
    make_files(root, {".reflex/new.py": ""})
    policy.commands_end()
    new = root.rename(root.with_name("new"))
    with pytest.raises(CortexError, match="moved"):
        policy.update()
    assert AcceptedPolicy(str(new)).record.waiting == [".reflex/new.py"]


def test_the_accepted_rules_find_their_neighbours_after_a_rename(root):
    make_files(root, {".reflex/rule.py": "", "list.txt": "a"})
    (policy := AcceptedPolicy(str(root))).commands_start()
    make_files(root, {".reflex/rule.py": "changed"})
    policy.commands_end()
    policy.policy_root()
    new = root.rename(root.with_name("new"))
    assert Path(AcceptedPolicy(str(new)).policy_root(), "list.txt").read_text() == "a"


@pytest.mark.parametrize("by_command", [True, False])
def test_a_command_cannot_drop_a_restriction_by_replacing_the_project(root, by_command):
    make_files(root, {"cortex.toml": STRICT})
    (policy := AcceptedPolicy(str(root))).commands_start("chat/1")
    if not by_command:
        policy.commands_end("chat/1")
    shell(root.parent, "mv project old && cp -a old project && : > project/cortex.toml")
    AcceptedPolicy(str(root.with_name("old")))
    record = AcceptedPolicy(str(root)).record
    expected = (["cortex.toml"], STRICT) if by_command else ([], "")
    assert (record.waiting, record.accepted["cortex.toml"].content.decode()) == expected


@pytest.mark.parametrize(("content", "waiting"), [("", ["cortex.toml"]), ("# another project", [])])
def test_a_waiting_change_waits_in_a_copy_that_takes_the_path_but_not_in_another_project(root, content, waiting):
    make_files(root, {"cortex.toml": STRICT})
    (policy := AcceptedPolicy(str(root))).commands_start()
    make_files(root, {"cortex.toml": ""})
    policy.commands_end()
    shutil.rmtree(root)
    make_files(root, {"cortex.toml": content})
    assert AcceptedPolicy(str(root)).record.waiting == waiting


# Open sessions


def test_an_open_session_fails_clearly_and_goes_on_when_the_project_is_back(session, root):
    value(session, "write('a.txt', 'one')")
    new = root.rename(root.with_name("new"))
    make_files(root, {"a.txt": "one"})
    for call in (lambda: session.run("write('b.txt', '')"), session.undo):
        with pytest.raises(CortexError, match="moved, deleted or replaced"):
            call()
    assert os.listdir(root) == ["a.txt"]
    shutil.rmtree(root)
    new.rename(root)
    assert session.undo().changed == ["a.txt"]


def test_a_turn_does_not_touch_a_project_that_takes_the_path_meanwhile(root):
    make_files(root, {"a.txt": "one"})
    make_files(other := root.with_name("other"), {"theirs.txt": "x"})
    theirs, new = tree_of(other), root.with_name("new")

    def swap():
        root.rename(new)
        other.rename(root)

    with Session(root, tools={"swap": swap}) as session:
        code = f"sh('echo two > a.txt'); tools.swap(); write('{root}/b.txt', '')"
        result = session.run(code, atomic=True)
        assert not result.ok and "moved, deleted or replaced" in result.text
        assert tree_of(root) == theirs
        with Session(new, id=session.id) as later:
            assert later.undo().changed == ["a.txt"]
    assert (new / "a.txt").read_text() == "one"


def test_a_turn_that_deletes_the_whole_project_can_be_undone(root):
    make_files(root, {"a.txt": "one", "wipe.sh": 'rm -r "$PWD"'})
    before = tree_of(root)
    with Session(root) as session:
        result = session.run("sh('sh wipe.sh')")
    assert not root.exists() and "make an empty one" in result.text
    root.mkdir()
    with Session(root) as session:
        session.undo(result.turn)
    assert tree_of(root) == before


def test_a_server_says_once_that_its_project_was_replaced(repo):
    turns = Turns(str(repo), "chat")
    try:
        first = turns._opened()
        shutil.rmtree(repo)
        run_git(repo.parent, "init", "-q", repo.name)
        with pytest.raises(CortexError, match="another project"):
            turns._opened()
        assert turns._opened().services.database.directory != first.services.database.directory
    finally:
        turns.close()
