"""Permits, patches and policy changes that wait for trust, as each client really delivers them."""

import json
import re

import pytest

from support import make_files, run_git


def allow(client, refusal):
    assert client.cortex("allow", re.search(r"cortex allow (\w+)", refusal)[1]).returncode == 0


def patch(client, before, body):
    return client.shell(f"{before}apply_patch <<'E'\n*** Begin Patch\n{body}\n*** End Patch\nE\n")


@pytest.mark.parametrize("name", ["copilot", "gemini"])
def test_a_permit_is_good_for_one_call_however_many_hooks_receive_it(open_client, repo, name):
    run_git(repo, "commit", "--allow-empty", "-m", "One")
    client = open_client(name)
    client.install()
    client.install("user")
    client.trust()
    reset = client.shell("git reset --hard")

    def allow_and_retry(request):
        allow(client, [*request.results.values()][-1])
        return reset

    _, first, second = client.play(reset, allow_and_retry, reset).results
    assert ("HEAD is now" in first, "cortex allow" in second) == (True, True)


def test_a_patch_through_the_shell_is_judged_and_can_be_undone(open_client, repo):
    make_files(repo, {"sub/a": "old\n"})
    client = open_client("codex")
    client.install()
    client.trust()
    steps = (
        patch(client, "", "*** Add File: cortex.toml\n+#"),
        patch(client, "cd sub && ", "*** Update File: a\n@@\n-old\n+new"),
    )
    assert "protect-cortex" in client.play(*steps).results[0]
    assert (repo / "sub/a").read_text() == "new\n"
    client.cortex("undo")
    assert (repo / "sub/a").read_text() == "old\n"


@pytest.mark.parametrize("name", ["codex", "claude", "gemini"])
def test_a_policy_change_that_waits_is_mentioned_and_blocks_nothing(open_client, repo, name):
    make_files(repo, {"s.sh": "echo 'mode = \"off\"' > cortex.toml\n"})
    client = open_client(name)
    client.install()
    client.trust()
    model = client.play(*map(client.shell, ["sh s.sh", "git push --force", "expr 1000 + 234"]))
    assert ("no-force-push" in model.results[1], "1234" in model.results[2]) == (True, True)
    assert "cortex trust" in json.dumps(model.requests[-1].body)
