import json

from entry_points import at_terminal
from support import cortex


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
