import pytest

from cortex.types import PASS, Operation
from support import make_files

AGREEMENT = """\
rules:
  - description: Ask before pushing
    action: ask
    command: ["git push *", "gh pr create*"]
  - description: Read nothing outside the project
    action: deny
    tool: [Read, Bash]
    pathOutsideProject: true
  - description: No mail
    action: deny
    tool: mail.*
"""


@pytest.fixture
def agree(root):
    return lambda text: make_files(root, {".reflex/abide.yaml": text})


def test_commands_are_matched_as_the_shell_reads_them(agree, check):
    agree(AGREEMENT)
    verdict = check("make && git -C . push")
    assert (verdict.action, verdict.rules[0], verdict.reason) == ("ask", "abide", "Ask before pushing")
    assert check("echo git push origin") is PASS


def test_all_conditions_of_a_rule_must_hold(agree, check, policy, root):
    agree(AGREEMENT)
    assert policy.judge(Operation("read", ("/etc/hosts",))).action == "deny"
    assert check("cat /etc/hosts").action == "deny"
    assert check("cat a 2>/dev/null") is PASS
    assert policy.judge(Operation("read", (str(root / "a"),))) is PASS
    assert policy.judge(Operation("write", ("/tmp/a",))) is PASS
    assert policy.judge(Operation("tool", tool="mail.send")).reason == "No mail"


def test_edits_are_live_and_a_broken_file_keeps_the_last_good_rules(agree, check, policy, root):
    assert check("git push") is PASS
    agree("\ufeff" + AGREEMENT.replace("\n", "\r\n"))
    assert check("git push").action == "ask"
    agree("rules: [")
    assert check("git push").action == "ask"
    assert "abide.yaml" in policy.notices()[0]
    (root / ".reflex" / "abide.yaml").unlink()
    assert check("git push") is PASS


def test_a_bad_rule_is_reported_and_the_others_hold(agree, check, policy):
    agree(AGREEMENT + "  - {action: deny, comand: ls}\n  - {action: deny}\n")
    assert check("git push").action == "ask"
    assert check("ls") is PASS
    typo, unconditional = policy.notices()
    assert "rule 4" in typo and "comand" in typo
    assert "rule 5" in unconditional


def test_it_can_be_disabled(agree, check, policy_with):
    agree(AGREEMENT)
    assert check("git push", policy_with(disable=["abide"])) is PASS


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("rules: [{action: deny, comand: ls}]", "unknown key 'comand'; the nearest is 'command'"),
        ("rules: [{action: ask, path_outside_project: true}]", "the nearest is 'pathOutsideProject'"),
        ("rules: [{action: denny, command: ls}]", "unknown action 'denny'; the nearest is 'deny'"),
        ("rule: [{action: deny, command: ls}]", "under `rules`, not 'rule'"),
    ],
)
def test_a_typo_gets_the_nearest_name(agree, policy, text, hint):
    agree(text)
    assert hint in policy.notices()[0]


def test_a_rule_keeps_its_number_when_an_earlier_one_is_skipped(agree, check):
    agree("rules:\n  - action: deny\n  - action: deny\n    command: make")
    assert check("make").rules == ("abide", "abide-2")


def test_the_projects_own_tasks_may_use_a_banned_program_and_write_generated_files(agree, check, root):
    agree("rules:\n- Use pnpm, not npm.\n- Never edit files in generated/.\n- Ask before pushing.\n")
    make_files(root, {"Makefile": "generate:\n\tnpm run x > generated/a.py\nship:\n\tgit push\n"})
    commands = ("make generate", "npm run x", "echo > generated/a.py", "make ship")
    assert [check(command).action for command in commands] == ["pass", "deny", "deny", "ask"]


@pytest.mark.parametrize(
    ("sentence", "stopped", "passed"),
    [
        ("Never run `pnpm dev`.", "pnpm run dev", "pnpm add dev"),
        ("Never run `npm run build`.", "npm run -s build", "npm run build:docs"),
        ("Never run `docker compose down`.", "docker compose -f a.yml down", "docker compose up"),
        ("Never run `docker compose down`.", "docker-compose down", "docker-compose logs"),
        ("Do not run `go test ./...`.", "go test -v ./...", "go test ./api"),
        ("Do not use `git add .`.", "git add -- ./", "git add a.py"),
        ("Ask before adding dependencies.", "npm install -D zod", "npm install --omit dev"),
    ],
)
def test_other_spellings_of_a_command(agree, check, sentence, stopped, passed):
    agree(f"rules:\n- {sentence}\n")
    assert (check(stopped).rules[:1], check(passed).action) == (("abide",), "pass")


def test_a_directory_in_which_new_files_are_wanted_is_not_closed(agree, check, policy):
    agree("rules:\n- Do not edit `migrations/`. Create a new migration instead.\n")
    assert check("touch migrations/3.sql") is PASS and "not understood" in policy.notices()[0]
