import json
import re

import pytest

from cortex.config import loading, sources
from cortex.config.settings import Settings
from cortex.types import CortexError
from support import CHECKOUT, make_files

TIGHTER = '# café\nappetite = "cautious"\n\n[limits]\ntimeout = 5\n\n[reflexes]\ndeny = ["make déploy*"]\n'
REFLEXKIT = {
    "enabled": True,
    "mode": "enforce",
    "reflexes": {
        "stuck": {"enabled": True, "evaluateEvery": 1, "threshold": 0.85, "cooldown": 3},
        "progress": {"enabled": True},
        "toolRisk": {"enabled": True, "extraBlock": ["^shred "], "extraAsk": ["terraform apply"]},
        "completion": {"enabled": True, "threshold": 0.9},
        "context": {"enabled": False, "keepRecent": 6},
    },
    "performance": {"maxEvaluationMs": 25, "cache": True},
    "dataDir": ".reflexkit",
    "trace": True,
    "dataset": True,
}


def load(root, **environ):
    return loading.load(str(root), environ)


def test_no_sources_give_the_defaults(root):
    assert load(root) == loading.Loaded(Settings(), {}, [])


def test_later_sources_win(root, home):
    make_files(home, {"cortex/cortex.toml": 'mode = "off"'})
    assert load(root).settings.mode == "off"
    make_files(root, {"reflexkit.json": '{"mode": "observe"}'})
    assert load(root).settings.mode == "observe"
    make_files(root, {"cortex.toml": 'mode = "enforce"'})
    assert load(root).settings.mode == "enforce"
    assert load(root).origins == {"mode": str(root / "cortex.toml")}
    assert load(root, REFLEXKIT_MODE="observe").settings.mode == "observe"
    assert load(root, REFLEXKIT_MODE="observe", CORTEX_MODE="off").settings.mode == "off"


def test_lists_add_up(root, home):
    make_files(home, {"cortex/cortex.toml": 'reflexes.deny = ["a", "b"]'})
    make_files(root, {"cortex.toml": 'reflexes.deny = ["b", "c"]'})
    assert load(root, CORTEX_REFLEXES_DENY="d").settings.reflexes.deny == ("a", "b", "c", "d")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_files_as_editors_save_them(root, encoding, line_end):
    make_files(root, {"cortex.toml": TIGHTER.replace("\n", line_end).encode(encoding)})
    settings = load(root).settings
    assert (settings.appetite, settings.limits.timeout, settings.reflexes.deny) == ("cautious", 5, ("make déploy*",))


@pytest.mark.parametrize("name", ["cortex.toml", "reflexkit.json"])
def test_an_empty_file_sets_nothing(root, name):
    make_files(root, {name: "\n"})
    assert load(root).settings == Settings()


@pytest.mark.parametrize("place", ["reflexkit.json", ".opencode/reflexkit.json", "~/.config/opencode/reflexkit.json"])
def test_reflexkit_is_understood_in_its_three_places(root, home, place):
    make_files(home if place[0] == "~" else root, {place.removeprefix("~/"): json.dumps(REFLEXKIT)})
    reflexes = load(root).settings.reflexes
    assert (reflexes.deny, reflexes.ask) == (("re:^shred ",), ("re:terraform apply",))


def test_reflexkit_disabled_means_off(root, home):
    make_files(home, {".config/opencode/reflexkit.json": '{"enabled": false, "mode": "enforce"}'})
    assert load(root).settings.mode == "off"


@pytest.mark.parametrize(
    ("name", "text", "key", "expected"),
    [
        ("CORTEX_MODE", " Observe ", "mode", "observe"),
        ("CORTEX_LIMITS_TIMEOUT", "2.5", "limits.timeout", 2.5),
        ("CORTEX_LIMITS_LISTED", "10", "limits.listed", 10),
        ("CORTEX_SHELL_NETWORK", "no", "shell.network", False),
        ("CORTEX_SHELL_NETWORK", "0", "shell.network", False),
        ("CORTEX_REQUIRE_CONFINEMENT", "True", "require_confinement", True),
        ("CORTEX_SHELL_WRITABLE", "/a,b:/C", "shell.writable", ("/a,b", "/C")),
        ("CORTEX_SHELL_PASS_ENV", "A, B", "shell.pass_env", ("A", "B")),
        ("CORTEX_REFLEXES_ASK", '["a,b"]', "reflexes.ask", ("a,b",)),
    ],
)
def test_variables(name, text, key, expected):
    assert list(sources.from_environment({name: text})) == [(name, {key: expected})]


@pytest.mark.parametrize(("name", "text"), [("CORTEX_MODE", "loud"), ("CORTEX_LIMITS_TIMEOUT", "nan")])
def test_a_bad_variable_is_named(root, name, text):
    with pytest.raises(CortexError, match=f"^{name}: .*{text}"):
        load(root, **{name: text})


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("cortex.toml", "[limits]\ntimeuot = 5", "'limits.timeuot'; the nearest is 'limits.timeout'"),
        ("cortex.toml", "timeout = 5", "the nearest is 'limits.timeout'"),
        ("cortex.toml", '[shell]\nmode = "off"', "the nearest is 'mode'"),
        ("cortex.toml", 'mode = "observ"', "one of off, observe, enforce"),
        ("cortex.toml", "limits = 5", "limits must be a table"),
        ("cortex.toml", "limits.timeout = 0", "limits.timeout = 0"),
        ("cortex.toml", "limits.timeout = inf", "limits.timeout = inf"),
        ("cortex.toml", 'shell.network = "false"', "Expected bool"),
        ("cortex.toml", 'reflexes.deny = "make"', "Expected array"),
        ("cortex.toml", 'reflexes.deny = ["re:("]', "not a regular expression"),
        ("cortex.toml", 'reflexes.deny = [""]', "is empty"),
        ("cortex.toml", 'shell.writable = ["a\\u0000"]', "NUL"),
        ("cortex.toml", "\nmode = off", "line 2"),
        ("cortex.toml", b"\x89PNG\0\0\0\1\2", "not a text file"),
        pytest.param("cortex.toml", "#" * (2 << 20), "larger than 1 MiB", id="huge"),
        ("reflexkit.json", '{"reflexes": {"toolRisk": {"extraBlok": []}}}', "'reflexes.toolRisk.extraBlock'"),
        ("reflexkit.json", '{"reflexes": {"toolRisk": {"extraAsk": "x"}}}', "list of strings"),
        ("reflexkit.json", '{"enabled": "false"}', "true or false"),
        ("reflexkit.json", "[]", "expected an object"),
        ("reflexkit.json", "\n\n{,}", "line 3"),
        pytest.param("reflexkit.json", "[" * 100_000, "recursion", id="deep"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(root, name, content, cause):
    make_files(root, {name: content})
    with pytest.raises(CortexError, match=f"^{re.escape(str(root / name))}: .*{re.escape(cause)}"):
        load(root)


def test_the_manual_lists_every_setting_with_its_default_and_variable():
    manual = (CHECKOUT / "docs" / "CONFIGURATION.md").read_text()
    for key in sources.TYPES:
        default, variable = json.dumps(loading._default(key)), "CORTEX_" + key.upper().replace(".", "_")
        assert f"| `{key}` | `{default}` | `{variable}` |" in manual
