import contextlib
import gc
import json
import os
import statistics
import subprocess
import sys

import psutil
import pytest

from cortex import Session
from support import cortex, make_files, run_git, value

pytestmark = pytest.mark.timeout(900)

MIX = ["{0}", "state.n = {0}", "write('a', '{0}')", "read('a'), {0}", "print('x' * {0})", "[][{0}]", "glob('*'), {0}"]
SESSION = """
import json, sys
from cortex import Session

name, turns = sys.argv[1], []
with Session('.', id=name) as session:
    for number in range(25):
        result = session.run(f'''
state.n = state.get('n', 0) + 1
fs.append('{name}.log', '{number} ')
edit('shared', 'END', '{name}:{number} END')
sh('echo {number} > {name}.sh', check=True)''', timeout=300)
        assert result.ok, result.text
        turns.append(result.turn)
        failed = session.run(f"write('{name}.log', 'lost'); 1 / 0", atomic=True, timeout=300)
        assert failed.changed == [], failed.text
    print(json.dumps([turns, session.run('state.n').value]))
"""


def test_ten_thousand_turns_stay_flat(session):
    host, samples = psutil.Process(), []
    for number in range(10_000):
        result = session.run("sh('touch b')" if number % 100 == 0 else MIX[number % len(MIX)].format(number))
        assert result.status in ("ok", "error"), result.text
        if number % 100 == 99:
            gc.collect()
            family = [host, *host.children(recursive=True)]
            samples.append((sum(_size(one) for one in family[:3]), host.num_fds(), len(family), host.num_threads()))
    early, late = (
        [statistics.median(row) for row in zip(*part, strict=True)] for part in (samples[15:30], samples[-15:])
    )
    print(f"\nbytes, descriptors, processes, threads: {early} after 2,000 turns, {late} after 9,000")
    assert all(end <= start + slack for start, end, slack in zip(early, late, (5 << 20, 2, 2, 2), strict=True))


def _size(process):
    try:
        return process.memory_info().rss
    except psutil.NoSuchProcess:
        return 0


def test_sixteen_sessions_share_a_project(repo):
    make_files(repo, {"shared": "END"})
    names = [f"s{number}" for number in range(16)]
    with contextlib.ExitStack() as stack:
        hosts = []
        for name in names:
            argv = [sys.executable, "-c", SESSION, name]
            hosts.append(stack.enter_context(subprocess.Popen(argv, cwd=repo, stdout=subprocess.PIPE)))
            stack.callback(hosts[-1].kill)  # so that none outlives a timeout
        outputs = [host.communicate()[0] for host in hosts]
    assert [host.returncode for host in hosts] == [0] * 16
    turns, counts = zip(*map(json.loads, outputs), strict=True)
    assert (len({turn for own in turns for turn in own}), set(counts)) == (400, {25})
    assert len(set((repo / "shared").read_text().split())) == 401
    for name in names:
        assert (repo / f"{name}.log").read_text().split() == [str(number) for number in range(25)]
    assert cortex(repo, "stats").returncode == 0


def test_a_tree_of_a_hundred_thousand_files(repo):
    for directory in range(2000):
        os.makedirs(place := f"{repo}/p{directory // 50}/m{directory}")
        for number in range(50):
            with open(f"{place}/f{number}.py", "w") as file:
                file.write(f"value = {directory * 50 + number}\n")
    run_git(repo, "add", "p0")
    before = run_git(repo, "status", "--porcelain", "-uall")
    with Session(repo) as session:
        assert value(session, "len(glob('**/*.py')), grep(r'= 99999$')[0].file") == [100_000, "p39/m1999/f49.py"]
        assert value(session, "len(fs.read_many(glob('**/*.py')))") == 100_000
        result = session.run("sh('rm -r p1 && sed -i s/value/v/ p0/*/*.py', check=True)")
        assert (result.status, len(result.changed), len(result.text) <= 10_000) == ("ok", 5000, True)
        assert session.undo().ok
    assert run_git(repo, "status", "--porcelain", "-uall") == before
