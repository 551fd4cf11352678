import json
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortex.data.jsonc import JsonDocument, extensions_in
from cortex.install import entries
from cortex.install.manifest import FileRecord
from cortex.install.toml import TomlDocument

_TEXT = st.text('ab/*"\\,}é', max_size=5)
_VALUES = st.recursive(
    st.none() | st.integers(-5, 5) | _TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner, max_size=3),
    max_leaves=6,
)
_GAPS = st.sampled_from(["", " ", "\n", "\r\n\t", " // note, }\n", "/* note\n] */", "\n  // note\n  "])


def _spelled(draw, value):
    if not isinstance(value, (dict, list)):
        return json.dumps(value)
    is_object = isinstance(value, dict)
    labelled = [(f"{json.dumps(key)}:", item) for key, item in value.items()] if is_object else [("", x) for x in value]
    items = [draw(_GAPS) + label + _spelled(draw, item) + draw(_GAPS) for label, item in labelled]
    inside = ",".join(items) + "," * (bool(items) and draw(st.booleans())) + draw(_GAPS)
    return f"{{{inside}}}" if is_object else f"[{inside}]"


@given(st.dictionaries(_TEXT, _VALUES, max_size=4), _VALUES, st.data())
def test_an_edit_keeps_every_other_value_and_every_comment(settings, added, data):
    text = _spelled(data.draw, settings)
    document = JsonDocument(text)
    document.put(["new"], added)
    assert document.data == {**settings, "new": added}
    assert extensions_in(document.text) <= extensions_in(text)
    document.remove(["new"])
    assert "".join(document.text.split()) == "".join(text.split())
    for key in data.draw(st.permutations(list(settings))):
        document.remove([key])
        del settings[key]
        assert document.data == settings


@given(
    st.dictionaries(_TEXT, _VALUES, min_size=1), st.sampled_from([None, 0, 2, 4, "\t"]), st.sampled_from(["\n", "\r\n"])
)
def test_removal_gives_back_the_same_bytes(settings, indent, newline):
    text = json.dumps(settings, indent=indent).replace("\n", newline)
    document = JsonDocument(text)
    entries.add_hooks(document, "claude", "project")
    entries.add_server(document, "claude", "project", FileRecord())
    assert json.loads(document.text).keys() == {*settings, "hooks", "mcpServers"}
    entries.remove_hooks(document, "claude", FileRecord())
    entries.remove_server(document, "claude", FileRecord())
    assert document.text == text


def test_an_addition_follows_the_files_layout():
    document = JsonDocument('{\r\n\t"a": 1 // why\r\n}\r\n')
    document.put(["b"], {"c": [2]})
    assert document.text == '{\r\n\t"a": 1, // why\r\n\t"b": {\r\n\t\t"c": [\r\n\t\t\t2\r\n\t\t]\r\n\t}\r\n}\r\n'


@pytest.mark.parametrize("text", ["{", '{"a": 1 "b": 2}', "{a: 1}", "{,}", "{} x", '{"a": NaN}', "{} /* ", '{"a":}'])
def test_malformed_json_names_the_place(text):
    with pytest.raises(ValueError, match="line 1 column"):
        JsonDocument(text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        'model = "x"',
        'model = "x"\n\n\n',
        '#:schema codex.json\nmodel = "x"  # mine\n',
        "# About this file\n\n[tui]\nx = nan\n# the end",
        '[mcp_servers.other]\r\ncommand = "x"\r\n\r\n# about the next\r\n[tui]\r\na = 1\r\n',
        "[mcp_servers]\n",
        'mcp_servers.other.command = "x"\nmodel = "y"\n',
        'mcp_servers = {other = {command = "x"}}  # inline\n',
        'note = """\n[mcp_servers.cortex]\n"""\n',
        "mcp_optional_startup_grace_ms = 500\n",
    ],
)
def test_toml_gains_the_server_and_comes_back_the_same(text):
    document = TomlDocument(text)
    entries.add_server(document, "codex", "project", FileRecord())
    data = tomllib.loads(document.text)
    assert data["mcp_servers"]["cortex"]["command"] == "sh"
    assert data["mcp_optional_startup_grace_ms"] == (500 if "500" in text else 0)
    assert document.text.startswith("#:schema") == text.startswith("#:schema")
    entries.remove_server(document, "codex", FileRecord())
    assert document.text == text


def test_what_was_written_below_our_table_stays():
    document = TomlDocument('model = "x"\n')
    entries.add_server(document, "codex", "user", FileRecord())
    later = '\n# my projects\n[projects."/a"]\ntrust_level = "trusted"\n'
    document = TomlDocument(document.text + "\n[mcp_servers.cortex.env]\n" + later)
    entries.remove_server(document, "codex", FileRecord())
    assert document.text == 'model = "x"\n' + later
