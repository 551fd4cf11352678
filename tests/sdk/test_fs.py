"""`fs`, called from real programs."""

import os

import pytest

from support import make_files, value

ODD_NAMES = ["with space.txt", "café.txt", "new\nline.txt", "-rf", "quo'te\".txt", "\udcff.txt", "x (deleted)"]


def test_write_makes_directories_keeps_modes_and_follows_links(session, root):
    make_files(root, {"run.sh": "old", "real.txt": "old"})
    (root / "run.sh").chmod(0o750)
    (root / "link").symlink_to("real.txt")
    (root / "dangling").symlink_to("later/file")
    result = session.run("for p in ['a/b/c.txt', 'run.sh', Path('link'), 'dangling']: fs.write(p, 'new')")
    assert result.changed == ["a/b/c.txt", "later/file", "real.txt", "run.sh"]
    assert all((root / name).read_text() == "new" for name in result.changed)
    assert (root / "run.sh").stat().st_mode & 0o777 == 0o750 and (root / "link").is_symlink()
    assert not list(root.glob(".cortex*"))


def test_a_write_is_never_seen_half_done(session, root):
    (root / "f").write_text("a" * 100_000)
    code = """
import subprocess
watcher = subprocess.Popen("until [ -e stop ]; do wc -c < f; done", shell=True, stdout=open("sizes", "w"))
while len(read("sizes")) < 140:
    write("f", "b" * 100_000)
write("stop", ""); watcher.wait()
sorted(set(read("sizes").split()))"""
    assert value(session, code) == ["100000"]


def test_odd_names(session, root):
    code = f"""
for name in {ODD_NAMES!a}:
    write(name, "one"); fs.append(name, " two"); edit(name, "one", "1")
    fs.copy(name, "copies/"); assert read("copies/" + name) == open(name).read() == "1 two"
fs.list("copies"), list(fs.read_many({ODD_NAMES!a}))"""
    assert value(session, code) == [sorted(ODD_NAMES), ODD_NAMES]


def test_reading_parts(session, root):
    make_files(root, {"a": "one\ntwo\nthrée\n", "wide": "one\r\ntwo\r\n".encode("utf-16"), "bin": b"\0\1\2\xff" * 9})
    code = "read('a', start_line=2), read('a', end_line=1), read('a', max_bytes=12), read('wide', start_line=2)"
    assert value(session, code) == ["two\nthrée\n", "one\n", "one\ntwo\nthr", "two\r\n"]
    assert "read_bytes" in session.run("read('bin')").error
    assert value(session, "len(fs.read_bytes('bin'))") == 36


def test_the_file_limit_says_how_to_narrow(root, monkeypatch):
    from cortex import Session

    monkeypatch.setenv("CORTEX_LIMITS_FILE_MB", "2")
    (root / "big").write_text("line\n" * 1_000_000)
    with Session(root) as session:
        for code in [
            "read('big')",
            "fs.read_many(['big'])",
            "write('x', 'x' * 3_000_000)",
            "sh('cat big')",
            "sh('yes | head -c 100000000; sleep 600')",
        ]:
            assert "limits.file_mb" in session.run(code).error, code
        assert value(session, "read('big', max_bytes=4), read('big', end_line=1)") == ["line", "line\n"]
        assert value(session, "sum(1 for _ in open('big'))") == 1_000_000


def test_read_many(session, root):
    make_files(root, {f"d{n % 7}/f{n}": str(n) for n in range(5000)})
    (root / "link").symlink_to("d0/f0")
    code = "texts = fs.read_many(glob('d*/*') + [Path('link')]); len(texts), sum(map(int, texts.values()))"
    assert value(session, code) == [5001, sum(range(5000))]
    assert value(session, "fs.read_many([])") == {}


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("read('nope')", "FileNotFoundError: [Errno 2] No such file or directory: 'nope'"),
        ("read('')", "FileNotFoundError"),
        ("fs.read_many(['file', 'nope'])", "'nope'"),
        ("fs.read_many('file')", "list of paths"),
        ("read('directory')", "IsADirectoryError"),
        ("write('directory', '')", "IsADirectoryError"),
        ("write('file/x', '')", "NotADirectoryError"),
        ("write('file', {})", "json.dumps"),
        ("edit('file', 'absent', '')", "ValueError"),
        ("edit('nope', 'a', 'b')", "FileNotFoundError"),
        ("fs.remove('directory')", "recursive=True"),
        ("fs.mkdir('file')", "FileExistsError"),
        ("fs.move('nope', 'new/place')", "FileNotFoundError"),
        ("read('a\\0b')", "null byte"),
    ],
)
def test_mistakes_are_named_and_change_nothing(session, root, code, error):
    make_files(root, {"file": "text", "directory/inner": ""})
    result = session.run(code)
    assert error in result.error and result.changed == []
    assert sorted(os.listdir(root)) == ["directory", "file"] and (root / "file").read_text() == "text"


def test_directories(session, root):
    make_files(root, {"a/x": "1", "a/sub/y": "2"})
    (root / "a/link").symlink_to("x")
    code = """
fs.copy("a", "b"); fs.move("b", "c/d"); fs.mkdir("e/f"); fs.mkdir("e/f")
fs.move("a/x", "e"); fs.remove("a", recursive=True)
fs.list(recursive=True), fs.stat("e/x").size, fs.stat("c/d/link").is_link, fs.stat("e").is_dir, exists("a")"""
    listed = ["c", "c/d", "c/d/link", "c/d/sub", "c/d/sub/y", "c/d/x", "e", "e/f", "e/x"]
    assert value(session, code) == [listed, 1, True, True, False]


def test_removing_a_link_leaves_its_target(session, root, outside):
    make_files(outside, {"kept": ""})
    (root / "link").symlink_to(outside)
    value(session, "fs.remove('link/', recursive=True)")
    assert os.listdir(root) == [] and os.listdir(outside) == ["kept"]
