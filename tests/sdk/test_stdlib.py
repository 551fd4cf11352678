"""Programs that use the standard library give the same output and files here as in plain Python."""

import os
import subprocess
import sys

import pytest

from cortex import Session

PROGRAMS = {
    "umask": """
import subprocess, tempfile
for mask in (0, 0o027, 0o077):
    os.umask(mask); os.makedirs(f"{mask}/deep"); open(f"{mask}/file", "w").close(); os.mkfifo(f"{mask}/pipe")
    os.close(os.open(f"{mask}/low", os.O_CREAT | os.O_WRONLY, 0o750)); subprocess.run(["touch", f"{mask}/command"])
    print(oct(os.stat(tempfile.mkdtemp(dir=f"{mask}")).st_mode)); os.system(f"rmdir {mask}/tmp*")
subprocess.run(["touch", "own"], umask=0o002)
""",
    "archive": """
import io, tarfile
with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
    for name, kind in (("d", tarfile.DIRTYPE), ("d/f", tarfile.REGTYPE), ("d/p", tarfile.FIFOTYPE)):
        info = tarfile.TarInfo(name); info.type, info.mtime, info.mode, info.uid = kind, 1e9, 0o750, 4321
        archive.addfile(info)
with tarfile.open(fileobj=io.BytesIO(data.getvalue())) as archive:
    archive.extraction_filter = lambda member, path: member
    archive.extractall()
print([(os.stat(name).st_mtime, os.stat(name).st_uid) for name in ("d", "d/f", "d/p")])
""",
    "built-ins": """
import pickle, subprocess
class Tools:
    opener, remove = open, os.remove
with Tools().opener("a", "w") as file:
    print(os.get_inheritable(file.fileno()), file.write("text"), file.tell(), file.mode, file.buffer.raw)
os.chmod("a", 0o444); print(os.access("a", os.W_OK), open, pickle.loads(pickle.dumps(os.remove)) is os.remove)
Tools().remove("a")
os.putenv("ONLY_FOR_CHILDREN", "yes"); subprocess.run("echo $ONLY_FOR_CHILDREN", shell=True)
""",
    "open": """
with open("a", "w") as f: print("one", file=f)
with open("a", "a") as f: f.write("two\\n")
with open("a", "r+b") as f: f.seek(1); f.write(b"N"); print(f.name, f.mode)
for mode, name in [("x", "a"), ("r", "nope"), ("w", "no/directory"), ("r", "."), ("w", "."), ("r", "a/")]:
    try: open(name, mode)
    except OSError as e: print(e)
left = open("left-open", "w"); left.write("flushed at the end")
import gzip, io; packed = gzip.GzipFile("z.gz", "wb", mtime=0); packed.write(b"closed at the end")
print(io.FileIO("a").read(), isinstance(open("a", "rb", buffering=0), io.FileIO))
print("nothing", file=open(os.devnull, "w"))""",
    "pathlib": """
from pathlib import Path
p = Path("d/e/f.txt"); p.parent.mkdir(parents=True); p.parent.mkdir(exist_ok=True); p.write_text("é"); p.touch()
p.chmod(0o600); Path("l").symlink_to(p); Path("h").hardlink_to(p); Path("t").touch(); Path("t").rename("u")
Path("gone").unlink(missing_ok=True); Path("empty").mkdir(0o700); Path("/usr").mkdir(exist_ok=True)
print(Path("l").read_text(), sorted(map(str, Path().rglob("*"))))""",
    "os": """
os.makedirs("a/b/c"); os.chdir("a"); open("f", "w").close(); os.utime("f", (1, 2)); print(os.stat("f").st_mtime)
fd = os.open("b", os.O_RDONLY); g = os.open("g", os.O_CREAT | os.O_WRONLY, 0o640, dir_fd=fd); os.write(g, b"abc")
os.fchmod(g, 0o600); os.truncate("b/g", 2); os.rmdir("c", dir_fd=fd); os.replace("f", "b/f"); os.chdir("..")
os.umask(0o077); open("private", "w").close()
print(sorted((d, sorted(f)) for d, _, f in os.walk(".")))
for call in [os.rmdir, os.remove, os.mkdir]:
    try: call("a")
    except OSError as e: print(e)""",
    "shutil": """
import shutil, tarfile, zipfile
os.makedirs("a/b"); open("a/b/f", "w").write("x"); os.chmod("a/b/f", 0o755); os.symlink("b/f", "a/l")
shutil.copytree("a", "c", symlinks=True); shutil.copy2("a/b/f", "g"); shutil.move("c", "d")
for kind in ["gztar", "zip"]:
    name = shutil.make_archive("p", kind, "a"); shutil.unpack_archive(name, kind); os.remove(name)
shutil.rmtree("a"); shutil.rmtree("a", ignore_errors=True); print(bool(shutil.which("ls")))
try: shutil.rmtree("a")
except OSError as e: print(type(e).__name__)""",
    "tempfile": """
import tempfile
with tempfile.TemporaryDirectory() as d: open(d + "/f", "w").write("x")
with tempfile.NamedTemporaryFile("w+") as f: f.write("x"); f.flush(); print(open(f.name).read())
with tempfile.TemporaryFile() as g: g.write(b"y"); g.seek(0); print(g.read())
print(os.path.exists(d), os.path.exists(f.name))""",
    "glob": """
import glob, fileinput, logging
open("a.py", "w").write("old\\n"); print(glob.glob("*.py"), list(glob.iglob("**/*.py", recursive=True)))
for line in fileinput.input("a.py", inplace=True): print(line.replace("old", "new"), end="")
logging.basicConfig(filename="log", format="%(message)s"); logging.warning("kept")""",
    "subprocess": """
import subprocess as s
print("first"); s.run("echo second; echo third >&2", shell=True); print("fourth")
print(s.run(["cat"], input="in", capture_output=True, text=True), s.call(["false"]), os.system("exit 3"))
print(s.check_output("echo $A; basename $PWD", shell=True, env={"A": "1", "PATH": os.defpath}, cwd="/usr"))
print(s.run("echo a; echo b >&2", shell=True, stdout=s.PIPE, stderr=s.STDOUT).stdout, os.popen("echo p").read())
a = s.Popen(["yes"], stdout=s.PIPE); b = s.Popen(["head", "-1"], stdin=a.stdout, stdout=s.PIPE); a.stdout.close()
print(b.communicate()[0], a.wait())
c = s.Popen(["cat"], stdin=s.PIPE, stdout=s.PIPE, bufsize=0); c.stdin.write(b"talk\\n"); print(c.stdout.readline())
print(c.poll()); c.terminate(); print(c.wait())
with open("out", "w") as f: s.run(["seq", "20000"], stdout=f, stderr=s.DEVNULL)
print(len(open("out").read()))
for args, options in [(["no-such-program"], {}), (["sleep", "60"], {"timeout": 0.2}), (["false"], {"check": True})]:
    try: s.run(args, **options)
    except Exception as e: print(type(e).__name__)""",
    "asyncio": """
import asyncio, threading, time
async def main():
    p = await asyncio.create_subprocess_shell("cat", stdin=-1, stdout=-1)
    print(await p.communicate(b"x"), p.returncode)
asyncio.run(main())
threading.Thread(target=lambda: (time.sleep(0.1), print("late"))).start()""",
}


def tree(directory):
    return {
        str(path.relative_to(directory)): (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for path in directory.rglob("*")
    }


@pytest.mark.parametrize("confinement", ["on", "off"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_it_behaves_as_in_plain_python(root, tmp_path, monkeypatch, name, confinement):
    monkeypatch.setenv("CORTEX_CONFINEMENT", confinement)
    code = "import os, warnings; warnings.simplefilter('ignore')" + PROGRAMS[name] + "\npass"
    os.mkdir(plain := tmp_path / "plain")
    command = [sys.executable, "-uI", "-c", code]
    expected = subprocess.run(
        command, cwd=plain, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True
    )
    with Session(root) as session:
        result = session.run(code)
    assert result.ok, result.text
    assert result.output == expected.stdout
    assert tree(root) == tree(plain)


def test_glob_is_both_the_function_and_the_module(session, root):
    (root / "a.py").touch()
    result = session.run("a = glob.glob('*.py')\nimport glob\na + glob('*.py') + glob.glob('*.py')")
    assert result.value == ["a.py"] * 3


def test_threads_share_the_channel(session):
    code = """
from concurrent.futures import ThreadPoolExecutor
def work(n):
    write(f"f{n}", str(n) * 50_000)
    return open(f"f{n}").read() == read(f"f{n}") == sh(["cat", f"f{n}"]).stdout == str(n) * 50_000
all(ThreadPoolExecutor(16).map(work, range(48)))"""
    assert session.run(code).value is True
