"""Settings, limits, and the questions that the gate asks besides the verdict."""

import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from cortex.reflexes.commands import CommandJudge
from cortex.types import PASS, Operation
from support import cases, make_files


def test_the_strictest_rule_decides_and_says_what_it_matched(check):
    verdict = check("git reset --hard && make && git push -f origin main")
    assert verdict.action == "deny"
    assert verdict.rules == ("no-force-push", "force-push", "keep-work", "reset-hard")
    assert verdict.matched == "git push -f origin main"
    assert "--force-with-lease" in verdict.safer


def test_the_directory_variables_and_input_of_the_operation_count(check, root, home):
    assert check("rm -rf *", cwd=str(root / "build")) is PASS
    assert check("rm -rf work", cwd=str(home)).action == "deny"
    assert check('rm -rf "$OUT"', env={"OUT": "build"}) is PASS
    assert check('rm -rf "$OUT"', env={"OUT": "/opt"}).action == "deny"
    assert check('rm -rf "$OUT"', env={}).action == "ask"
    assert check("bash", stdin=b"git push -f").action == "deny"
    assert check("cat", stdin=b"git push -f") is PASS


@pytest.mark.parametrize(
    ("command", "why"),
    [
        ("echo " + "a" * (1 << 20), "longer than 1 MiB"),
        ("echo $(" * 101 + ")" * 101, "100 levels"),
        ("( " * 5000, "100 levels"),
        ("env " * 200 + "ls", "100 levels"),
        ("echo " + "{a,b}" * 60, "multiply"),
        ("a=x;" + "a=$a$a;" * 60, "multiply"),
        ("for a in 1 2 3 4; do " * 30 + "ls" + "; done" * 30, "multiply"),
        ('echo "a', "never closed"),
        ("fi", "not valid bash"),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_be_read_asks_and_says_why(check, command, why):
    verdict = check(command)
    assert verdict.action == "ask"
    assert why in verdict.reason
    assert len(verdict.matched) < 400


def test_long_and_deep_commands_within_the_limits_are_read(check):
    assert check("ls && " * 3000 + "git push -f").action == "deny"
    assert check("echo $(" * 90 + "git push -f" + ")" * 90).action == "deny"
    assert check("cat > a <<'E'\n" + "rm -rf /\n" * 100_000 + "E") is PASS


@pytest.mark.parametrize(
    ("appetite", "actions"),
    [("cautious", "ask ask ask deny"), ("balanced", "pass ask ask deny"), ("bold", "pass pass ask deny")],
)
def test_appetite(policy_with, check, appetite, actions):
    commands = ("git push", "git reset --hard", "npm publish", "git push -f")
    assert [check(command, policy_with(appetite)).action for command in commands] == actions.split()


def test_a_group_or_one_rule_can_be_disabled(policy_with, check):
    assert check("git clean -fd; git reset --hard", policy_with(disable=["keep-work"])) is PASS
    assert check("git clean -fd; git reset --hard", policy_with(disable=["clean"])).rules == ("keep-work", "reset-hard")


def test_patterns_match_commands_and_not_data(policy_with, check):
    policy = policy_with(deny=["make nuke*", r"re:curl.*\|\s*jq"], ask=["git rebase", "re:^pip install"])
    denied = ("make nuke-all now", "cd a && timeout 5 /usr/bin/make nuke", "curl example.com | jq .")
    assert [check(command, policy).action for command in denied] == ["deny"] * 3
    asked = ("git -C a rebase main", "ls; pip install six")
    assert [check(command, policy).action for command in asked] == ["ask"] * 2
    assert check("echo make nuke; git commit -m 'git rebase'", policy) is PASS


def test_allow_covers_only_the_command_that_it_matches(policy_with, check):
    policy = policy_with(allow=["git reset --hard", "sudo apt-get install *", "echo", "bash"])
    assert check("git reset --hard HEAD~1 && sudo apt-get install jq", policy) is PASS
    for command in ("git reset --hard; git clean -f", "sudo reboot", "echo > /etc/a", "bash -c 'git push -f'"):
        assert check(command, policy).action != "pass"


def test_allow_beats_neither_a_deny_pattern_nor_the_protection_of_the_policy(policy_with, check):
    policy = policy_with(allow=["*"], deny=["git push"])
    assert check("terraform destroy", policy) is PASS
    assert [check(c, policy).action for c in ("git push", "cortex trust", "rm cortex.toml")] == ["deny", "deny", "ask"]


def test_notices(policy_with):
    assert policy_with(enable=["prefer-rg"], disable=["clean"], deny=["rm"]).notices() == []
    typo, pattern = policy_with(disable=["no-force-psuh"], deny=["re:("]).notices()
    assert "reflexes.disable" in typo and "'no-force-push'" in typo
    assert "reflexes.deny" in pattern and "re:(" in pattern


def test_prefer_rg_rewrites_a_plain_search_and_judges_it_again(policy_with, check, root):
    make_files(root, {"bin/rg": ""})
    (root / "bin" / "rg").chmod(0o755)
    env = {"PATH": str(root / "bin")}
    policy = policy_with(enable=["prefer-rg"])
    verdict = check("grep -rn 'to do' src", policy, env=env)
    assert (verdict.action, verdict.operation.command) == ("modify", "rg -n -- 'to do' src")
    assert check("grep -rn todo src > out", policy, env=env).action == "deny"
    assert check("grep -rn todo src", policy, env={"PATH": str(root)}).action == "deny"
    assert check("grep -rn todo src", policy_with(enable=["prefer-rg"], ask=["rg"]), env=env).action == "ask"
    assert check("grep -rn todo src") is PASS


def test_conventional_commits_reads_a_message_from_a_here_document(policy_with, check):
    policy = policy_with(enable=["conventional-commits"])
    command = "git commit -m \"$(cat <<'E'\n{}\n\nBody.\nE\n)\""
    assert check(command.format("feat!: drop the old format"), policy) is PASS
    assert check(command.format("Drop the old format"), policy).action == "deny"
    assert check('git commit -m "$MESSAGE"', policy) is PASS


@pytest.mark.parametrize(
    "command",
    [
        *("ls -la | head", "git status && git -C a diff HEAD", "grep -rn a . 2>/dev/null | sort | uniq -c"),
        *("find . -name '*.py'", "sed -n 1,5p a", "cd src; LC_ALL=C cat a", "for f in a b; do wc -l $f; done"),
        *("git --version", "git version"),
    ],
)
def test_known_to_only_read(policy, command):
    assert policy.only_reads(Operation("shell", command=command))


@pytest.mark.parametrize(
    "command",
    [
        *("pytest", "ls > a", "echo $(touch a)", "sort -o a a", "sort $FLAGS a", "uniq a b", "find . -delete"),
        *("find . -exec touch {} +", "sed -i s/a/b/ a", "sed -n 'w b' a", "git branch new", "git diff --output=a"),
        *("git stash", "./ls", "PATH=. ls", "ls() { touch a; }; ls", "echo 'a", "bash a.sh", "cat a | sh", "$X"),
        *("awk '{print > $1}' a", 'sh -c "$X"', "ls | xargs touch", "ls >&out", "cat <(make)", "$X ls", "env $X ls"),
        *("printf -v PATH .; ls", "cat a | xargs env"),
    ],
)
def test_may_write(policy, command):
    assert not policy.only_reads(Operation("shell", command=command))


@pytest.mark.parametrize(
    ("command", "leaves"),
    [
        *(("sudo apt-get install jq", True), ("echo a >> ~/.bashrc", True), ("git config --global a.b c", True)),
        *(("git reset --hard", False), ("echo a > cortex.toml", False), ("ssh web sudo reboot", False), ("ls", False)),
    ],
)
def test_leaves_confinement(policy, command, leaves):
    assert policy.leaves_confinement(Operation("shell", command=command)) is leaves


@pytest.mark.parametrize("question", ["judge", "only_reads", "leaves_confinement"])
def test_a_crash_in_the_analysis_fails_safe_and_is_logged(policy, monkeypatch, caplog, question):
    def crash(*_):
        raise IndexError("the cause")

    monkeypatch.setattr(CommandJudge, "analyze", crash)
    with caplog.at_level(logging.DEBUG, "cortex"):
        answer = getattr(policy, question)(Operation("shell", command="ls"))
    assert answer.action == "ask" if question == "judge" else answer is False
    assert "in crash" in caplog.text and "IndexError: the cause" in caplog.text


def test_threads_get_the_same_verdicts(check):
    corpus = cases("commands.jsonl") * 2
    with ThreadPoolExecutor(4) as pool:
        actions = list(pool.map(lambda case: check(case["command"]).action, corpus))
    assert actions == [case["expect"] for case in corpus]


def test_a_file_operation_loads_no_parser():
    code = """
import sys
from cortex.config.settings import Settings
from cortex.config.zones import Zones
from cortex.types import Operation
from cortex.reflexes.policy import BuiltinRules
assert BuiltinRules(Zones("/work", "/home/a"), Settings()).judge(Operation("write", ("/etc/a",))).action == "deny"
print([name for name in ("cortex.bash", "yaml", "pathspec", "cortex.reflexes.shell") if name in sys.modules])
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_a_first_verdict_on_a_command_loads_nothing_slow(root):
    code = f"""
import sys
from cortex.policy.engine import PolicyEngine
from cortex.types import Operation
assert PolicyEngine({str(root)!r}).judge(Operation("shell", command="ls && git push -f")).action == "deny"
slow = "click pathspec rich yaml psutil dataclasses shutil subprocess tomllib sqlite3 asyncio"
print([name for name in slow.split() if name in sys.modules])
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


@pytest.mark.parametrize("pasted", ["make cafe\u0301", "make\u00a0caf\u00e9"])
def test_a_pasted_pattern_matches_what_it_looks_like(policy_with, check, root, pasted):
    for pattern in (pasted, f"re:{pasted}"):
        assert check("make caf\u00e9", policy_with(deny=[pattern])).action == "deny"
    (root / ".reflex").mkdir()
    (root / ".reflex/abide.yaml").write_text(f"rules:\n- action: Deny\n  command: {pasted}\n", encoding="utf-8")
    assert check("make caf\u00e9", policy_with()).action == "deny"


@pytest.mark.parametrize("disabled", ["cloud-delete", "protect-infrastructure"])
def test_no_guess_takes_the_place_of_a_rule_that_is_off(policy_with, check, disabled):
    assert check("aws s3 rb s3://logs").rules == ("protect-infrastructure", "cloud-delete")
    assert check("aws s3 rb s3://logs", policy_with(disable=[disabled])).action == "pass"


def test_hooks_that_the_users_environment_turns_off_get_no_question(check):
    assert check("git commit -m x", env={"HUSKY": "0", "SKIP": "ruff"}).action == "pass"
    assert check("export SKIP=ruff; git commit -m x").action == "ask"
