import contextlib
import json
import re
import subprocess
import sys

from cortex import Session
from cortex.store.database import Database
from cortex.store.journal import Journal
from entry_points import at_terminal
from support import cortex, make_files


def test_a_new_project_has_no_turns(root):
    assert cortex(root, "log").stdout == "No turns yet.\n"
    assert json.loads(cortex(root, "log", "--json").stdout) == []
    done = cortex(root, "show", "7")
    assert (done.returncode, done.stderr) == (2, "cortex: this project has no turn 7; it has none yet\n")


def test_log_lists_the_newest_first(root, session):
    session.run("write('a.txt', 'x')")
    cortex(root, "run", "-c", "1 / 0")

    def listed(*arguments):
        turns = json.loads(cortex(root, "log", "--json", *arguments).stdout)
        return [(turn["turn"], turn["status"], turn["changed"]) for turn in turns]

    assert listed() == [(2, "error", []), (1, "ok", ["a.txt"])]
    assert listed("-n", "1") == listed("--session", "default") == [(2, "error", [])]
    _, newest, oldest = cortex(root, "log").stdout.splitlines()
    assert newest.split()[3:4] + newest.split()[-4:] == ["error", "default", "1", "/", "0"]
    assert oldest.endswith("write('a.txt', 'x')")


def test_show_has_the_program_operations_verdicts_and_result(root, session):
    program = "write('a.txt', 'x')\nsh('exit 3')\nsh('git push --force')"
    result = session.run(program)

    shown = json.loads(cortex(root, "show", str(result.turn), "--json").stdout)
    assert (shown["code"], shown["text"], shown["status"]) == (program, result.text, "denied")
    written, failed, refused = shown["operations"]
    assert (written["kind"], written["target"], written["rules"]) == ("write", "a.txt", [])
    assert (failed["exit_code"], refused["action"]) == (3, "deny")

    text = cortex(root, "show", str(result.turn)).stdout
    for expected in ("  sh('exit 3')\n", "pass   write  a.txt", "exit 3)", "deny   shell  git push", refused["reason"]):
        assert expected in text
    assert result.text.splitlines()[-1] in text.partition("\nResult\n")[2]


def test_a_programs_text_is_neither_markup_nor_control_codes(root):
    trick = "[/red]:smile:\x1b]0;x\x07\x9b2J\u202e"
    cortex(root, "run", "--session", trick, "-c", f"#{trick}\nprint({trick!r}); sh(['echo', {trick!r}])")
    for arguments in (["log"], ["show", "1"]):
        with at_terminal(root, *arguments) as terminal:
            assert terminal.finish() == 0
        assert r"[/red]:smile:\x1b]0" in terminal.screen
        assert not any(code in terminal.screen for code in ("\x1b]", "\x07", "\x9b", "\u202e"))


def test_the_filters_of_log_combine(repo):
    with Session(repo, id="one") as one, Session(repo, id="two") as two:
        one.run("write('src/é.py', '1'); write('src2/b.py', '1')")
        two.run("fs.remove('src', recursive=True); 1 / 0")
        one.run("write('src2/c.md', '1'); sh('git push --force')")
        one.run("read('.env')")
    group, rule = json.loads(cortex(repo, "show", "3", "--json").stdout)["operations"][-1]["rules"]

    def listed(*arguments):
        return [turn["turn"] for turn in json.loads(cortex(repo, "log", "--json", *arguments).stdout)]

    assert listed("--path", "src") == listed("-C", "src2", "--path", "../src/é.py") == [2, 1]
    assert listed("--path", "*.py", "--session", "one") == listed("--path", "src", "--status", "ok", "-n", "1") == [1]
    assert listed("--status", "denied", "--status", "error") == [4, 3, 2]
    assert listed("--rule", group) == listed("--rule", rule, "--status", "denied", "--path", "src2") == [3]
    assert cortex(repo, "log", "--rule", "no-rm-rf").stdout == "No turn matches.\n"
    for arguments, message in (
        (["--rule", group[:-1]], f"there is no rule or group {group[:-1]!r}; the nearest is {group!r}"),
        (["--status", "failed"], "there is no status 'failed'; a turn is ok, error, denied,"),
        (["--path", "../x"], "'../x' is not a path in the project"),
    ):
        done = cortex(repo, "log", *arguments)
        assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_log_tells_an_interrupted_turn_from_a_running_one(root):
    begin = (
        f"from cortex.store import database, journal; journal.Journal(database.Database({str(root)!r})).begin('s', '')"
    )
    subprocess.run([sys.executable, "-c", begin], check=True)
    with contextlib.closing(Database(str(root))) as database:
        (journal := Journal(database)).begin("s", "")
        found = [journal.among([1, 2], statuses=[status]) for status in ("interrupted", "running")]
    assert [[turn.turn for turn in turns] for turns in found] == [[1], [2]]


def test_show_folds_plain_reads_but_no_change_and_no_verdict(root, session):
    make_files(root, {f"data/{number}": "" for number in range(100)} | {"__pycache__/m.pyc": "", "module.py": ""})
    program = """import module, zipapp
open('__pycache__/m.pyc').read(); write('__pycache__/n.pyc', '')
for number in [*range(100), 0]: read(f'data/{number}')
read('/etc/passwd'); read('__pycache__/.env')"""
    session.run(program)
    operations = cortex(root, "show", "1").stdout.partition("\nOperations\n")[2].partition("\n\n")[0]
    assert re.findall(r"(?m)^  (?:pass|deny|ask) +(\w+) +(\S+)", operations) == [
        ("read", "module.py"),
        ("write", "__pycache__/n.pyc"),
        *(("read", f"data/{number}") for number in range(9)),
        ("read", "/etc/passwd"),
        ("read", "__pycache__/.env"),
    ]
    assert re.search(r"Reads not listed: 91 more in data; 1 repeated; \d+ of Python's own", operations)
    shown, every = (json.loads(cortex(root, "show", "1", "--json", *more).stdout) for more in ([], ["--all"]))
    assert (len(shown["operations"]), every["folded"]) == (105, 0)
    assert len(every["operations"]) == 105 + shown["folded"] > 105
