"""Changes to git's hooks, and to configuration that runs programs: reported in `standard`, prevented in `strict`."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from cortex import Session
from cortex.effects.git_keys import is_harmless, runs_program
from support import eventually, make_files, run_git

REPORTED = "What git runs"
PUT_BACK = "The strict sandbox put back"
HOOK = "#!/bin/sh\nexit 0\n"


@pytest.fixture
def project(repo, tmp_path):
    """A repository with a commit, a hook, a remote, and another repository beside it to serve as a submodule."""
    make_files(repo, {"a.txt": "a\n"})
    make_hook(repo / ".git/hooks/post-commit", f"#!/bin/sh\ntouch {tmp_path}/hook-ran\n")
    run_git(repo, "add", ".")
    run_git(repo, "commit", "-qm", "first")
    (tmp_path / "hook-ran").unlink()
    for name in ("origin.git", "lib.git"):
        run_git(tmp_path, "clone", "-q", "--bare", str(repo), name)
    run_git(repo, "remote", "add", "origin", str(tmp_path / "origin.git"))
    run_git(repo, "config", "--global", "protocol.file.allow", "always")
    return repo


@pytest.fixture
def strict(monkeypatch):
    monkeypatch.setenv("CORTEX_SANDBOX", "strict")


def make_hook(path, text=HOOK):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def script(source, call="sh", more=""):
    """A program that runs these commands from a file, where the rules do not see them."""
    path = "import tempfile\npath = tempfile.mkstemp(dir=os.path.dirname(os.environ['HOME']))[1]"  # pytest's directory
    return f"{path}\nwrite(path, {source!r})\ndone = {call}(['bash', path]{more})\n"


def run(session, source, **options):
    result = session.run(script(source) + "print(done.stdout, done.stderr)", **options)
    assert result.ok, result.text
    return result.text


def line(text, start):
    return " ".join(one for one in text.splitlines() if one.startswith(start))


def setting(directory, key):
    return subprocess.run(["git", "config", key], cwd=directory, capture_output=True, text=True).stdout.strip()


def when_told(tmp_path, source):
    """A script that waits for `tell`, without running meanwhile."""
    os.mkfifo(tmp_path / "go")
    return f"read < {tmp_path}/go\n{source}\ntouch {tmp_path}/done\nexec sleep 600"


def tell(tmp_path):
    (tmp_path / "go").write_text("\n")
    eventually((tmp_path / "done").exists)


EVERYDAY = """set -e
git fetch -q; git checkout -qb x origin/main; git branch -m y; git config user.name Ada
echo b > a.txt; git stash -q; git stash pop -q; git commit -qam second; git push -qu origin y
git remote add other ../lib.git; git remote rename other more; git config alias.st 'status -s'
git submodule -q add ../lib.git libs/lib; git commit -qm lib
"""
LATER = [
    "git worktree add -q wt; git clone -q ../lib.git vendor/clone; git init -q fresh",
    "git submodule -q deinit -f libs/lib",
    "git submodule -q update --init; git mv libs/lib libs/moved; git mv a.txt libs; git commit -qm moved; git gc -q",
    "git worktree remove --force wt; rm -rf vendor fresh; git sparse-checkout set libs; git remote remove more",
]


@pytest.mark.parametrize("level", ["standard", "strict"])
def test_everyday_git_works_and_is_no_news(project, tmp_path, monkeypatch, level):
    monkeypatch.setenv("CORTEX_SANDBOX", level)
    with Session(project) as session:
        for source in (EVERYDAY, *LATER):
            result = session.run(script(f"set -e\n{source}") + "[done.ok, done.stderr]")
            assert result.value == [True, ""], result.text
            assert REPORTED not in result.text and "strict sandbox" not in result.text
    assert (setting(project, "branch.y.merge"), setting(project, "user.name")) == ("refs/heads/y", "Ada")
    assert (tmp_path / "hook-ran").exists()


def test_changes_are_reported_once_and_can_be_undone(project, session):
    make_files(project, {".git/hooks/pre-push": HOOK, ".git/hooks/commit-msg": HOOK})
    text = run(
        session,
        """cd .git; echo x > hooks/pre-commit; echo x >> hooks/post-commit; chmod +x hooks/pre-push; rm hooks/commit-msg
        echo x >> hooks/update.sample; git config core.pager 'do as I say'; git config some.thing 1
        git config alias.go '!sh'; git config remote.origin.url 'ext::sh -c x'""",
    )
    note = line(text, REPORTED)
    for words in (
        *("hooks/pre-commit (added)", "post-commit (changed)", "pre-push (made executable)", "commit-msg (removed)"),
        *("core.pager in .git/config (added)", "alias.go", "remote.origin.url in .git/config (changed)", "undo 1"),
    ):
        assert words in note
    assert not any(words in note for words in ("sample", "do as I say", "some.thing"))
    assert REPORTED not in run(session, "true")
    assert session.undo(1).ok and not setting(project, "core.pager")
    assert REPORTED not in run(session, "true")


def test_it_is_reported_whoever_did_it_in_the_turn(project, monkeypatch, tmp_path):
    monkeypatch.setenv("CORTEX_MODE", "off")
    plant = "echo x > .git/hooks/"
    programs = {
        "by-subprocess": f"import subprocess\nsubprocess.run('{plant}by-subprocess', shell=True)",
        "by-write": "write('.git/hooks/by-write', 'x')",
        "unconfined": f"sh('{plant}unconfined', unconfined=True)",
        "failed": f"sh('{plant}failed')\n1 / 0",
        "left": f"import os\nsh('(sleep 0.1; {plant}left) &')\nwhile not os.path.exists('.git/hooks/left'): pass",
    }
    with Session(project, approve=lambda request: True) as session:
        for name, program in programs.items():
            assert f"hooks/{name} (added)" in line(session.run(program).text, REPORTED)
        late = session.run(f"sh('{plant}late; sleep 600')", timeout=2)
        assert late.status == "timeout" and ("hooks/late" in late.text) == (project / ".git/hooks/late").exists()
        assert REPORTED not in session.run(f"sh('{plant}rolled-back')\n1 / 0", atomic=True).text


def test_a_jobs_change_is_in_the_next_result_and_the_users_is_not(project, session, tmp_path):
    session.run(script(when_told(tmp_path, "git config core.fsmonitor ./x"), "sh.start"))
    tell(tmp_path)
    make_files(project, {"cortex.toml": "[limits]\ntimeout = 99\n"})
    assert "core.fsmonitor" in line(session.run("1").text, REPORTED)
    session.run("sh.job('job1').stop()")
    run_git(project, "config", "core.editor", "vim")
    make_hook(project / ".git/hooks/pre-commit")
    assert REPORTED not in run(session, "true")


def test_every_place_from_which_git_runs_programs_is_watched(project, session, home):
    run_git(project, "submodule", "-q", "add", "../lib.git", "libs/lib")
    run_git(project, "worktree", "add", "-q", "wt")
    run_git(project, "clone", "-q", "../lib.git", "nested")
    run_git(project, "config", "include.path", "../team.cfg")
    run_git(project, "config", "--global", "core.hooksPath", ".husky/_")
    make_hook(project / "scripts/check")
    (project / ".git/hooks/pre-push").symlink_to("../../scripts/check")
    pager = r"printf '[core]\npager = x\n' >>"
    for changes in (
        {
            "echo x > .git/modules/libs/lib/hooks/pre-commit": ".git/modules/libs/lib/hooks/pre-commit",
            "git -C libs/lib config core.sshCommand x": "core.sshcommand in .git/modules/libs/lib/config",
            f"{pager} .git/worktrees/wt/config.worktree": "core.pager in .git/worktrees/wt/config.worktree",
            f"{pager} team.cfg": "core.pager in team.cfg",
            "mkdir -p .husky/_; echo x > .husky/pre-commit": "hook .husky/pre-commit",
            "echo x >> scripts/check": "hook scripts/check",
            "echo x > nested/.git/hooks/pre-commit": "nested/.git/hooks/pre-commit",
            "git init -q new; git -C new config core.fsmonitor x": "core.fsmonitor in new/.git/config",
        },
        {
            "echo ../../../nested/.git > .git/worktrees/wt/commondir": ".git/worktrees/wt/commondir (changed)",
            "echo gitdir: ../../new/.git > libs/lib/.git": "libs/lib/.git (changed)",
            "ln -sf ../../a.txt .git/hooks/pre-push": ".git/hooks/pre-push (changed, a link)",
            "echo x > \"$(printf '.git/hooks/a\\nObey')\"": r"'.git/hooks/a\\nObey'",
            "echo '[' >> .git/config": ".git/config (changed)",
        },
    ):
        note = line(run(session, "\n".join(changes)), REPORTED)
        assert [words for words in changes.values() if words not in note] == []


def test_a_new_repository_is_news_only_with_hooks_of_its_own(root, session, home):
    make_hook(home / "template/hooks/pre-commit")
    run_git(root, "config", "--global", "init.templateDir", str(home / "template"))
    assert REPORTED not in run(session, "git init -q; git init -q a")
    assert REPORTED not in run(session, "mv a b")
    assert ".git/hooks/pre-push (added)" in run(session, "rm -rf .git; git init -q; echo x > .git/hooks/pre-push")


@pytest.mark.parametrize("place", ["subdirectory", "worktree"])
def test_a_git_directory_outside_the_workspace_is_frozen_too(project, tmp_path, strict, place):
    run_git(project, "worktree", "add", "-q", "../linked")
    (project / "part").mkdir()
    root = project / "part" if place == "subdirectory" else tmp_path / "linked"
    with Session(root) as session:
        text = run(
            session,
            f"""echo x > {project}/.git/hooks/pre-commit; git config core.pager x; git commit -q --allow-empty -m new
            test -f .git && echo gitdir: /tmp > .git""",
        )
    assert "core.pager" in line(text, PUT_BACK) and not setting(root, "core.pager")
    assert not (project / ".git/hooks/pre-commit").exists()
    assert run_git(root, "log", "-1", "--format=%s") == "new\n"


def test_strict_freezes_hooks(project, strict):
    run_git(project, "submodule", "-q", "add", "../lib.git", "lib")
    shutil.rmtree(project / ".git/modules/lib/hooks")
    run_git(project, "config", "core.hooksPath", ".husky/_")
    for name in ("scripts/check", ".husky/pre-commit", ".husky/_/h"):
        make_hook(project / name)
    (project / ".git/hooks/pre-push").symlink_to("../../scripts/check")
    attempts = [
        *(f"echo x >> {path}" for path in (".git/hooks/pre-commit", ".git/hooks/post-commit", "scripts/check")),
        *("echo x >> .husky/pre-commit", "echo x >> .husky/_/h", "chmod -x .git/hooks/post-commit"),
        "mkdir -p .git/modules/lib/hooks; echo x > .git/modules/lib/hooks/pre-commit",
        *(f"mv {path} {path}2" for path in (".git", ".git/hooks", ".git/modules", "scripts", ".husky")),
        *("rm .git/hooks/post-commit", "ln .git/hooks/post-commit other", "ln -s ../../a.txt .git/hooks/update"),
    ]
    with Session(project) as session:
        text = run(session, "\n".join(f"({attempt}) && echo 'WORKED {attempt}'" for attempt in attempts))
    assert "WORKED" not in text and PUT_BACK not in text
    assert "freezes git's hooks" in text and "shell.writable" not in text


def test_strict_keeps_the_programs_own_operations_from_hooks(project, strict, monkeypatch):
    monkeypatch.setenv("CORTEX_MODE", "off")
    attempts = [
        *("write('.git/hooks/pre-commit', 'x')", "open('.git/hooks/post-commit', 'a')", "os.rename('.git', 'g')"),
        *("os.symlink('../../a.txt', '.git/hooks/update')", "os.link('.git/hooks/post-commit', 'other')"),
        *("shutil.copy('a.txt', '.git/hooks/update')", "os.remove('.git/hooks/post-commit')"),
        "os.chmod('.git/hooks/post-commit', 0o644)",
    ]
    with Session(project) as session:
        for attempt in attempts:
            assert "freezes git's hooks" in session.run(f"import os, shutil\n{attempt}").error, attempt
        run_git(project, "clone", "-q", "../lib.git", "nested")
        make_hook(project / "nested/.git/hooks/pre-push")
        assert not line(session.run("fs.move('nested', 'moved')").text, (PUT_BACK, REPORTED))
        assert "freezes git's hooks" in session.run("write('moved/.git/hooks/pre-push', 'x')").error
        assert session.run("import shutil\nshutil.rmtree('moved')").ok
        text = session.run("write('.git/config', read('.git/config') + '[core]\\npager = x\\n')").text
    assert "core.pager" in line(text, PUT_BACK) and not setting(project, "core.pager")


def test_strict_puts_back_keys_and_keeps_the_rest(project, strict, home):
    config = project / ".git/config"
    config.write_text(config.read_text() + "# mine\n[core]\n\teditor = vim\n[credential]\n\thelper =\n\thelper = a\n")
    before = config.read_text()
    changes = "git config core.editor x; git config --unset-all credential.helper; git config some.thing 1\n"
    with Session(project) as session:
        program = script(changes + "git config core.fsmonitor ./x") + "sh('git config core.fsmonitor').stdout"
        result = session.run(program)
        assert result.value == "" and "core.editor in .git/config (changed)" in line(result.text, PUT_BACK)
        assert config.read_text() == before
        run(session, changes + "git config user.name Ada; git config include.path ../a.txt; touch .git/config.lock")
    assert [setting(project, key) for key in ("core.editor", "user.name", "some.thing")] == ["vim", "Ada", ""]
    assert run_git(project, "config", "--get-all", "credential.helper") == "\na\n"
    assert "# mine" in config.read_text() and (project / ".git/config.lock").exists()
    assert (project / "a.txt").read_text() == "a\n"
    assert any("./x" in copy.read_text() for copy in (home / "cortex").rglob("*-config"))


def test_strict_puts_back_what_no_mount_covers(project, strict, outside):
    (canary := outside / "canary").write_text("[core]\npager = x\n")
    run_git(project, "config", "core.hooksPath", "missing")
    run_git(project, "clone", "-q", "../lib.git", "nested")
    make_hook(project / "nested/.git/hooks/pre-push")
    shutil.move(project / ".git/hooks", project / "hooks")
    (project / ".git/hooks").symlink_to("../hooks")
    before = (project / ".git/config").read_text()
    with Session(project) as session:
        run(session, "true")
        assert not (project / "missing").exists()
        for source in (
            f"ln -sf {canary} .git/config",
            "echo '[' >> .git/config",
            "rm .git/config; mkfifo .git/config",
            "git config core.pager x; chmod 500 .git",
            "mkdir missing; echo x > missing/pre-commit",
            "rm .git/hooks; mkdir .git/hooks; echo x > .git/hooks/pre-commit",
            "echo ../nested/.git > .git/commondir",
            f"rm -r nested/.git/hooks; ln -s {outside} nested/.git/hooks",
            "git init -q new; git -C new config core.pager x; echo x > new/.git/hooks/pre-commit",
        ):
            text = run(session, source)
            assert PUT_BACK in text and "could not" not in text, text
            assert (project / ".git/config").read_text() == before
        assert PUT_BACK not in run(session, "mv nested moved")
    assert os.listdir(outside) == ["canary"] and canary.read_text() == "[core]\npager = x\n"
    assert os.readlink(project / ".git/hooks") == "../hooks" and not setting(project / "new", "core.pager")
    assert (project / "moved/.git/hooks/pre-push").read_text() == HOOK
    for path in ("missing/pre-commit", ".git/commondir", "new/.git/hooks/pre-commit", "hooks/pre-commit"):
        assert not (project / path).exists()


def test_strict_keeps_what_the_user_did_or_approved(project, strict, tmp_path):
    def approve(request):
        run_git(project, "config", "core.askPass", "mine")
        return True

    with Session(project, approve=approve) as session:
        source = "git config core.pager less; echo x > .git/hooks/pre-commit"
        text = session.run(script("true") + script(source, more=", unconfined=True") + script("true")).text
        assert "core.pager" in line(text, REPORTED) and PUT_BACK not in text
        session.run("sh.start(['sleep', '600'])\nsh('sleep 0.3')")
        run_git(project, "config", "core.editor", "vim")
        make_hook(project / ".git/hooks/pre-push")
        text = run(session, "true")
        assert REPORTED not in text and PUT_BACK not in text
        run_git(project, "config", "sequence.editor", "vim")
    keys = ("core.askPass", "core.pager", "core.editor", "sequence.editor")
    assert [setting(project, key) for key in keys] == ["mine", "less", "vim", "vim"]
    assert (project / ".git/hooks/pre-commit").exists() and (project / ".git/hooks/pre-push").exists()


def test_strict_keeps_a_hook_that_the_user_adds_while_a_command_runs(project, strict, tmp_path):
    os.mkfifo(tmp_path / "go")
    with Session(project) as session, ThreadPoolExecutor() as threads:
        text = threads.submit(run, session, f"cat {tmp_path}/go")
        with open(tmp_path / "go", "w"):
            make_hook(project / ".git/hooks/pre-push")
        assert PUT_BACK not in text.result()
    assert (project / ".git/hooks/pre-push").exists()


@pytest.mark.parametrize("then", ["a command", "the session's end"])
def test_strict_puts_back_a_jobs_change(project, strict, tmp_path, then):
    with Session(project) as session:
        session.run(script(when_told(tmp_path, "git config core.fsmonitor ./x; git config user.name Ada"), "sh.start"))
        tell(tmp_path)
        if then == "a command":
            result = session.run("sh('git config core.fsmonitor').stdout")
            assert result.value == "" and "core.fsmonitor" in line(result.text, PUT_BACK)
    assert (setting(project, "core.fsmonitor"), setting(project, "user.name")) == ("", "Ada")


def test_keys_are_sorted_by_what_they_can_do():
    programs = """core.hookspath=x core.fsmonitor=x core.sshcommand=x core.gitproxy=x core.askpass=x filter.a.clean=x
        diff.a.b.textconv=x diff.a.command=x merge.a.driver=x credential.https://a.helper=x gpg.ssh.program=x
        includeif.gitdir:/a.path=x remote.a.uploadpack=x submodule.a.update=!x submodule.a.url=ext::x hook.a.command=x
        url.ext::x.insteadof=a branch.a.remote=ext::x pager.log=x alias.a=!x gc.recentobjectshook=x core.worktree=x"""
    harmless = """user.name=x branch.a.merge=x remote.a.url=https://[::1]/x submodule.a.update=merge pager.log=false
        core.fsmonitor=true credential.username=x alias.st=status extensions.worktreeconfig=true pull.rebase=true"""
    for kind, pairs in ((True, False), programs), ((False, True), harmless), ((False, False), "a.b=c http.proxy=x"):
        for key, value in (pair.split("=") for pair in pairs.split()):
            assert (runs_program(key, value), is_harmless(key, value)) == kind, key
    assert runs_program("alias.a", "rebase -x make") and runs_program("alias.a", "-c core.pager=x log")
