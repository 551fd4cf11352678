from pathlib import Path

import pytest

from cortex.config import loading
from cortex.config.settings import Settings
from cortex.config.trust.policy import TrustedSettings
from cortex.types import CortexError
from support import make_files

LOOSER = [
    'mode = "observe"',
    'appetite = "bold"',
    'confinement = "off"',
    "limits.timeout = 600",
    'shell.writable = ["~"]',
    'shell.pass_env = ["NPM_TOKEN"]',
    'reflexes.allow = ["*"]',
    'reflexes.disable = ["no-secrets"]',
]
TIGHTER = [
    'appetite = "cautious"',
    "require_confinement = true",
    "limits.timeout = 6",
    "shell.network = false",
    'reflexes.deny = ["make*"]',
    'reflexes.ask = ["make*"]',
    'reflexes.enable = ["prefer-rg"]',
    'reflexes.scope = ["src/**"]',
]


def load(root, settings=None):
    if settings is not None:
        make_files(root, {"cortex.toml": settings})
    return loading.load(str(root), {})


def accept(root, settings):
    loading.accept(str(root), load(root, settings).withheld)


@pytest.mark.parametrize("line", LOOSER)
def test_a_project_loosens_only_once_trusted(root, line):
    loaded = load(root, line)
    assert loaded.settings == Settings()
    assert [item.key for item in loaded.withheld] == [line.split()[0]]
    accept(root, line)
    assert load(root).settings != Settings()
    assert load(root).withheld == []


@pytest.mark.parametrize("line", TIGHTER)
def test_a_project_tightens_at_once(root, line):
    loaded = load(root, line)
    assert loaded.settings != Settings()
    assert loaded.withheld == []


@pytest.mark.parametrize("line", LOOSER)
def test_the_users_own_file_needs_no_trust(root, home, line):
    make_files(home, {"cortex/cortex.toml": line})
    assert load(root).settings != Settings()


@pytest.mark.parametrize(
    ("users", "projects"),
    [
        ("shell.network = false", "shell.network = true"),
        ("require_confinement = true", "require_confinement = false"),
        ("limits.timeout = 5", "limits.timeout = 30"),
        ('reflexes.scope = ["src/**"]', 'reflexes.scope = ["**"]'),
    ],
)
def test_a_project_cannot_undo_the_users_tightening(root, home, users, projects):
    make_files(home, {"cortex/cortex.toml": users})
    before = load(root).settings
    assert load(root, projects).settings == before


@pytest.mark.parametrize("content", ['{"enabled": false}', '{"reflexes": {"toolRisk": {"enabled": false}}}'])
def test_a_projects_reflexkit_file_needs_trust_too(root, content):
    make_files(root, {".opencode/reflexkit.json": content})
    assert load(root).settings == Settings()
    assert len(load(root).withheld) == 1


def test_trust_is_in_values_not_in_the_file(root):
    accept(root, 'mode = "observe"')
    assert load(root, '# a comment\nmode = "observe"').settings.mode == "observe"
    assert load(root, 'mode = "off"').settings.mode == "enforce"


def test_a_trusted_list_may_shrink_but_not_grow(root):
    accept(root, 'reflexes.allow = ["a", "b"]')
    assert load(root, 'reflexes.allow = ["b"]').settings.reflexes.allow == ("b",)
    assert load(root, 'reflexes.allow = ["b", "c"]').settings.reflexes.allow == ()


def test_trusting_again_keeps_what_is_still_set_and_drops_the_rest(root):
    accept(root, 'mode = "off"\nappetite = "bold"')
    accept(root, 'appetite = "bold"\nlimits.timeout = 90')
    assert load(root).withheld == []
    assert load(root, 'mode = "off"').settings.mode == "enforce"


def test_an_edit_made_while_the_user_decides_is_not_trusted(root):
    shown = load(root, 'mode = "observe"').withheld
    make_files(root, {"cortex.toml": 'mode = "off"'})
    loading.accept(str(root), shown)
    assert load(root).settings.mode == "enforce"


def test_trust_belongs_to_one_directory(root, tmp_path):
    accept(root, 'mode = "off"')
    assert load(tmp_path / "clone" / root.name, 'mode = "off"').settings.mode == "enforce"


@pytest.mark.parametrize(("content", "cause"), [("{", "delete it"), ('{"format": 99}', "newer Cortex")])
def test_an_unreadable_record_says_what_to_do(root, content, cause):
    accept(root, 'mode = "off"')
    Path(TrustedSettings.path(str(root))).write_text(content)
    with pytest.raises(CortexError, match=cause):
        load(root)


def test_each_server_is_trusted_by_itself(root):
    first = '[mcpServers.a]\ncommand = "one"\n'
    make_files(root, {"cortex.toml": first})
    loading.accept(str(root), loading.load(str(root), {}).withheld)
    make_files(root, {"cortex.toml": first + '[mcpServers.b]\ncommand = "two"\n'})
    loaded = loading.load(str(root), {})
    assert (list(loaded.settings.mcpServers), [list(item.value) for item in loaded.withheld]) == (["a"], [["b"]])
    loading.accept(str(root), loaded.withheld)
    assert list(loading.load(str(root), {}).settings.mcpServers) == ["a", "b"]
