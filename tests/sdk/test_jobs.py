"""Commands that overlap, and background jobs."""

import subprocess
import sys

import psutil
import pytest

from support import cortex, eventually, free_port, is_listening, value

# Each of these waits for the other, so they end only if they overlap.
PAIR = '["touch a; until [ -e b ]; do sleep .02; done; echo 1", "touch b; until [ -e a ]; do sleep .02; done; echo 2"]'


@pytest.mark.parametrize(
    "program",
    [
        f"[done.stdout for done in sh.map({PAIR}, jobs=2)]",
        f"from concurrent.futures import ThreadPoolExecutor as P\n[done.stdout for done in P(2).map(sh, {PAIR})]",
        f"import asyncio\n[d.stdout for d in await asyncio.gather(*(asyncio.to_thread(sh, c) for c in {PAIR}))]",
        "import asyncio\nasync def go(command):\n"
        "    process = await asyncio.create_subprocess_shell(command, stdout=asyncio.subprocess.PIPE)\n"
        "    return (await process.communicate())[0].decode()\n"
        f"await asyncio.gather(*map(go, {PAIR}))",
        f"import asyncio\nasync def go(c):\n    return (await sh(c)).stdout\nawait asyncio.gather(*map(go, {PAIR}))",
        f"import asyncio\n[done.stdout for done in await asyncio.gather(*(sh(c) for c in {PAIR}))]",
        "import asyncio\nasync def main():\n    async with asyncio.TaskGroup() as group:\n"
        f"        tasks = [group.create_task(sh(c)) for c in {PAIR}]\n"
        "    return [task.result().stdout for task in tasks]\nasyncio.run(main())",
    ],
)
def test_commands_overlap(session, program):
    assert value(session, program, timeout=20) == ["1\n", "2\n"]


def test_a_server_lasts_across_turns_until_it_is_stopped(session):
    port = free_port()
    command = f"{sys.executable} -m http.server {port} --bind 127.0.0.1"
    first = session.run(f"sh.start({command!r}, name='web').wait(until='Serving HTTP', timeout=60).matched")
    assert first.value is True and "web (" in first.text
    assert session.run("while True: pass", timeout=0.2).status == "timeout"
    assert is_listening(port) and value(session, "sh.job('web').running") is True
    assert "'web'" in session.run("sh.start('true', name='web')").error
    last = session.run("sh.job('web').stop()\nsh.job('web').running")
    assert last.value is False and "web (" not in last.text and not is_listening(port)


def test_wait_ends_on_exit_or_timeout_and_read_can_give_only_new_output(session, root):
    session.run("sh.start('echo one; until [ -e go ]; do sleep .02; done; echo two >&2; exit 4', name='j')")
    assert value(session, "sh.job('j').wait(until='^one$').stdout") == "one\n"
    assert value(session, "w = sh.job('j').wait(timeout=.1)\nw.timed_out, w.exit_code") == [True, None]
    (root / "go").touch()
    assert value(session, "w = sh.job('j').wait(until='never', new=True)\nw.matched, w.exit_code, w.stdout") == [
        False,
        4,
        "two\n",
    ]
    assert value(session, "sh.job('j').read(), sh.job('j').read(new=True)") == ["one\ntwo\n", ""]
    assert "j" in session.run("sh.job('k')").error.rpartition("KeyError")[2]


def test_a_wait_with_its_own_timeout_pauses_the_turns_deadline_and_one_without_does_not(session):
    assert value(session, "sh.start('sleep 3').wait(timeout=30).exit_code", timeout=2) == 0
    assert session.run("sh.start('sleep 100').wait()", timeout=0.5).status == "timeout"


def test_output_is_bounded_and_says_so(session):
    text = "j = sh.start('seq 2000000')\nj.wait(timeout=60)\ntext = j.read()\nlen(text), text[:200], text[-8:]"
    size, head, tail = value(session, text)
    assert size < 1_100_000 and "MiB" in head and tail == "2000000\n"


def test_an_ended_job_is_mentioned_once(session, root):
    session.run("sh.start('until [ -e go ]; do sleep .02; done; exit 7', name='build')")
    (root / "go").touch()
    text = eventually(lambda: "build (" not in (text := session.run("1").text) and text)
    assert "'build'" in text and "7" in text
    assert "build" not in session.run("1").text


def test_a_job_passes_the_gate(session):
    assert session.run("sh.start('git push --force', name='x')").status == "denied"


def test_jobs_end_with_cortex_run_which_says_so(root):
    done = cortex(root, "run", "-c", "int(sh.start('echo $$; exec sleep 100', name='nap').wait(until=r'\\n').stdout)")
    assert "background jobs end with this command: nap" in done.stderr
    eventually(lambda: not psutil.pid_exists(int(done.stdout.split()[0])))


def test_jobs_end_with_a_killed_host(root):
    program = "int(sh.start('setsid sleep 100 & echo $!; wait').wait(until=r'\\n').stdout)"
    script = f"import cortex, sys\ns = cortex.Session('.')\nprint(s.run({program!r}).value, flush=True)\ninput()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-I", "-c", script], cwd=root, **pipes) as host:
        pid = int(host.stdout.readline())
        assert psutil.pid_exists(pid)
        host.kill()
    eventually(lambda: not psutil.pid_exists(pid))


def test_waiting_ignores_colour_codes(session):
    code = r"""sh.start(r"printf '\033[32mready\033[0m in 3\r\n'; sleep 60").wait('^ready in 3$', 20).matched"""
    assert value(session, code) is True
