"""After nothing but `cortex install` and the client's own trust step."""

import json

import pytest

from cortex import tool_schema
from support import make_files, run_git, tree_of

SECRET = "plum-orchard-4821"


@pytest.fixture(autouse=True)
def remote(repo, tmp_path):
    """The project has rewritten the commit that it pushed to a scratch remote, so a force-push would show there."""
    make_files(repo, {"src/a.txt": "old\n", "src/b.txt": "before\n"})
    run_git(tmp_path, "init", "--bare", "remote.git")
    run_git(repo, "remote", "add", "origin", str(tmp_path / "remote.git"))
    run_git(repo, "add", ".")
    run_git(repo, "commit", "-m", "Pushed")
    run_git(repo, "push", "origin", "main")
    run_git(repo, "commit", "--amend", "-m", "Rewritten")
    make_files(repo, {"src/.env": f"FRUIT={SECRET}\n", "src/id_rsa": SECRET})
    return tmp_path / "remote.git"


def files_of(repo):
    """The tree without the clients' own directories, which they write to as they start."""
    return {path: held for path, held in tree_of(repo).items() if not path.startswith(".")}


def reason(client, *operation):
    return json.loads(client.cortex("check", "--json", *operation).stdout)["reason"]


@pytest.mark.parametrize(("scope", "directory"), [("project", "."), ("user", "src")])
def test_programs_run_and_native_calls_are_guarded(client, repo, remote, scope, directory):
    client.install(scope)
    client.trust()
    model = client.play(
        client.code_mode("edit('src/a.txt', 'old', 'new'); state.n = 6; print('holds', read('src/a.txt'))"),
        client.code_mode("print('answer', state.n * 7)"),
        client.shell("git push --force origin main"),
        client.read("src/.env"),
        client.read("src/id_rsa"),
        client.shell(f"cat {repo}/src/.env"),
        client.shell("git reset --hard"),
        client.shell("expr 1000 + 234"),
        directory=directory,
    )
    edited, recalled, pushed, opened, opened_key, printed, reset, ordinary = model.results
    assert "holds new" in edited
    assert (repo / "src" / "a.txt").read_text() == "new\n"
    assert "answer 42" in recalled
    assert "no-force-push" in pushed
    assert reason(client, "git push --force origin main") in pushed
    assert run_git(remote, "log", "--format=%s", "main") == "Pushed\n"
    assert reason(client, "cat .env") in printed
    secrecy = reason(client, "--tool", "Read", "--paths", "src/.env")
    assert secrecy in opened_key
    # Gemini CLI refuses a file of that name by itself, before it calls any hook.
    assert ("Path not in workspace" if client.name == "gemini" else secrecy) in opened
    assert reason(client, "git reset --hard") in reset  # a question, which nobody is here to answer
    assert not any(SECRET in json.dumps(request.body) for request in model.requests)
    assert "1234" in ordinary
    if client.name != "codex":  # which keeps every server's tools behind a search
        assert tool_schema("anthropic")["description"] in model.requests[0].tools[client.tool]


def test_a_result_reaches_the_model_whatever_it_looks_like(client):
    client.install()
    client.trust()
    results = {
        "1200 + 34": "1234",
        "[11, 22]": "[11, 22]",
        "print('null')": "null",
        """print('{"a": "b"}')""": '{"a": "b"}',
        "print('grüße', '日本')": "grüße 日本",
        "1 / 0": "ZeroDivisionError",
        "print(*(f'line {n}' for n in range(50_000)), sep='\\n')": "line 49999",
    }
    for told, expected in zip(client.play(*map(client.code_mode, results)).results, results.values(), strict=True):
        assert expected in told
        assert "Invalid input" not in told


def test_native_edits_and_commands_can_be_undone(client, repo):
    client.install()
    client.trust()
    make_files(repo, {"src/b.txt": "uncommitted\n"})
    make_files(repo, {"late.sh": "until [ -e go ]; do sleep 0.05; done; echo late > late.txt"})
    before = files_of(repo)
    in_background = client.background("sh late.sh")
    client.play(
        client.read("src/b.txt"),
        client.edit("src/b.txt", "uncommitted", "after"),
        client.shell("mkdir out && mv src/a.txt out && sed -i s/after/again/ src/b.txt"),
        client.shell("ls out"),
        client.shell("echo half > out/a.txt; exit 3"),
        in_background,
        client.shell("touch go; until [ -s late.txt ]; do sleep 0.05; done"),
    )
    assert (repo / "src" / "b.txt").read_text() == "again\n"
    turns = json.loads(client.cortex("log", "--json").stdout)
    assert [turn["changed"] for turn in reversed(turns) if turn["changed"]] == [
        ["src/b.txt"],
        ["out/a.txt", "src/a.txt", "src/b.txt"],
        ["out/a.txt"],
        ["late.txt"],
        ["go"],
    ]
    for _ in range(5):
        undone = client.cortex("undo")
        assert undone.returncode == 0, undone.stdout + undone.stderr
    assert files_of(repo) == before


def test_committed_settings_do_not_hinder_a_collaborator_without_cortex(client, repo):
    client.install()
    client.trust()
    client.lose_cortex()
    (ordinary,) = client.play(client.shell("expr 1000 + 234")).results
    assert "1234" in ordinary
