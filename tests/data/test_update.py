"""`fs.update`: exact texts for each form, and random keys set in files that have every form."""

import copy
import datetime
import difflib
import json
import random
import tomllib

import pytest
from ruamel.yaml import YAML

from cortex.data import files
from cortex.data.formats import format_of
from cortex_sdk import data as sdk
from support import make_files, tree_of, value


def updated(name, text, changes):
    pairs = json.dumps([[sdk._key_path(key), sdk._plain(item)] for key, item in changes.items()])
    return files.update(name, format_of(name), text, pairs.encode())


def loaded(name, text):
    return files.load(name, format_of(name), text)[0]


JSON = [
    ('{\n\t"a": 1, // é😀\n\t"b": 1.50\n}\n', {"a": "x"}, '{\n\t"a": "x", // é😀\n\t"b": 1.50\n}\n'),
    ('{\n\t"a": 1 // one\n}', {"b.c": 2}, '{\n\t"a": 1, // one\n\t"b": {\n\t\t"c": 2\n\t}\n}'),
    ('{\n  "a": [1, 2],\n}', {"a[2]": 3, "a[-3]": 0, "é": None}, '{\n  "a": [0, 2, 3],\n  "é": null,\n}'),
    ('{"a":{},"b":[1]}', {"a.x": [1, 2], "b[1]": {"y": 1}}, '{"a":{"x":[1,2]},"b":[1,{"y":1}]}'),
    ('{"d": {"a": 1}}', {("d", "b.c"): 2, 'd["e.f"]': 3}, '{"d": {"a": 1, "b.c": 2, "e.f": 3}}'),
    ('{"editor.size": 1}', {"editor.size": True}, '{"editor.size": true}'),
    ('{"a": [1, 2, 3], "b": {"x": 1, "y": 2}}', {"a": [2, 9, 3], "b": {"y": 2}}, '{"a": [2, 9, 3], "b": {"y": 2}}'),
    ('{"a": 1e2, "b": "\\u00e9"}', {"a": 100.0, "b": "é"}, '{"a": 1e2, "b": "\\u00e9"}'),
]
YAML_ = [
    ("é: 😀\na:   'x'  # why\nb: y\n", {"a": "it's", "b": "no"}, "é: 😀\na:   'it''s'  # why\nb: 'no'\n"),
    ("a: x\n", {"a": "1.0", "b": "1:30", "c": "", "d": "a: b"}, 'a: "1.0"\nb: "1:30"\nc: ""\nd: "a: b"\n'),
    (
        "on:\n    push:  # all\nb: 1\n",
        {"on.push.c[0]": "m"},
        "on:\n    push:  # all\n        c:\n            - m\nb: 1\n",
    ),
    ("a:\n- x: 1\n\n# b\nb: 1", {"a[1]": {"x": 2, "z": [1]}}, "a:\n- x: 1\n- x: 2\n  z:\n  - 1\n\n# b\nb: 1"),
    ("a: ['x']  # c\nb: {k: 1}\n", {"a[1]": "z", "b.j": "p,q"}, "a: ['x', 'z']  # c\nb: {k: 1, j: 'p,q'}\n"),
    ("a: x  # c\nb: 1\n", {"a": "1\n\n2\n"}, "a: |  # c\n  1\n\n  2\nb: 1\n"),
    ("a: x\n    # deep\nb: 1\n", {"a": "1\n2"}, 'a: "1\\n2"\n    # deep\nb: 1\n'),
    ("a: >  # c\n  x\n  z\n\nb: 1\n", {"a": 2}, "a: 2  # c\n\nb: 1\n"),
    ("a: |+\n  x\n\n", {"b": 2}, "a: |+\n  x\n\nb: 2\n"),
    ("a: &n 1\nb:  # c\n  k: 1\n", {"a": 2, "b": None}, "a: &n 2\nb: null  # c\n"),
    ("a: &n {k: 1}\nb:\n  <<: *n\nc: *n\n", {"b.k": 2, "c": 3}, "a: &n {k: 1}\nb:\n  <<: *n\n  k: 2\nc: 3\n"),
    ("a: !Ref x\nb: !If [p, q]\n", {"a": {"!Ref": "z"}, "b.!If[1]": "r"}, "a: !Ref z\nb: !If [p, r]\n"),
    ("a: 1\n---\na: 2\n", {"[1].a": 3, "[2]": {"b": 1}}, "a: 1\n---\na: 3\n---\nb: 1\n"),
    ("a: [2, k: 1 ]\n", {"a[1].j": 2}, "a: [2, {k: 1, j: 2} ]\n"),
    ("a: {b: 1}\na.b: 1\n", {"a.b": 2}, "a: {b: 2}\na.b: 1\n"),
    ("200: ok\n", {"200": "fine", "d": datetime.date(2024, 1, 2)}, "200: fine\nd: 2024-01-02\n"),
    ("# empty\n", {"a.b": 1e20}, "# empty\na:\n  b: 1.0e+20\n"),
    ("l:\n  - a  # 1\n  - b  # 2\n  - c\n", {"l": ["z", "a", "c"]}, "l:\n  - z\n  - a  # 1\n  - c\n"),
    ("- a: 1\n  b: 2  # c\n-\n", {"[0]": {"b": 2}, "[1]": 5}, "- b: 2  # c\n- 5\n"),
]
TOML = [
    ("[a]\nx   = 'é'  # c\n\n[b]\n", {"a.x": "z", "a.y": 1}, "[a]\nx   = 'z'  # c\ny = 1\n\n[b]\n"),
    ("[t.a]\nx = 1\n[u]\n[t.b]\n", {"t.b.y": True, "t.c.z": 1}, "[t.a]\nx = 1\n[u]\n[t.b]\ny = true\n\n[t.c]\nz = 1\n"),
    ("# about\n[a]\n", {"top": 1}, "top = 1\n\n# about\n[a]\n"),
    ("a.b = 1\nc = 2", {"a.d.e": 2}, "a.b = 1\na.d = { e = 2 }\nc = 2"),
    ("a = { b = 1, c.d = 2 }\n", {"a.c.e": 3, ("a", "f.g"): []}, 'a = { b = 1, c.d = 2, c.e = 3, "f.g" = [] }\n'),
    ("a = [\n  1,  # c\n]\n", {"a[1]": 2}, "a = [\n  1,  # c\n  2,\n]\n"),
    ("[[p]]\nn = 1\n[p.s]\n[q]\n", {"p[1].n": 2, "p[0].m": 0}, "[[p]]\nn = 1\nm = 0\n[p.s]\n\n[[p]]\nn = 2\n[q]\n"),
    ("d = 2020-01-01\ns = 1\n", {"d": "2021-02-03", "s": 'a\n"b"'}, 'd = 2021-02-03\ns = """\na\n\\"b\\""""\n'),
    ("[a]\nx = 1\ny = 2 # c\n\n[a.b]\nz = 1\n", {"a": {"y": 2}}, "[a]\ny = 2 # c\n"),
    ("", {"a.b": 1}, "[a]\nb = 1\n"),
]
CASES = [(name, *case) for name, cases in (("a.json", JSON), ("a.yml", YAML_), ("a.toml", TOML)) for case in cases]


@pytest.mark.parametrize(("name", "before", "changes", "after"), CASES)
def test_only_the_keys_change(name, before, changes, after):
    assert updated(name, before, changes) == after
    if "\n" in before:
        assert updated(name, before.replace("\n", "\r\n"), changes) == after.replace("\n", "\r\n")


@pytest.mark.parametrize(
    ("name", "text", "changes", "message"),
    [
        ("a.json", '{"a": 1}', {"a.b": 1}, "a is 1, so it has no 'b'"),
        ("a.json", '{"a": [1]}', {"a[2]": 1}, "a has 1 items, so the index 2 is out of range"),
        ("a.json", '{"a": [1]}', {"a[-2]": 1}, "out of range"),
        ("a.json", "{}", {"a[1]": 1}, "out of range"),
        ("a.json", '{"a": [1]}', {"a.b": 1}, "needs an index"),
        ("a.json", '{"a": {}}', {"a[0]": 1}, "needs a name"),
        ("a.yml", "a: {}", {"a[0]": 1}, "needs a name"),
        ("a.json", "{}", {"a..b": 1}, "no key path"),
        ("a.json", "{}", {"a": float("nan")}, "cannot hold"),
        ("a.json", '{\n"a" 1}', {"a": 1}, r"a\.json:2: "),
        ("a.json", "{}", {".".join("a" * 101): 1}, "nested"),
        ("a.yml", "a: &n {k: 1}\nb: *n\n", {"a.k": 2}, r"would also change b\.k"),
        ("a.yml", "a: &n {k: 1}\nb: *n\n", {"b.k": 2}, "b comes from an alias"),
        ("a.toml", "a = 1\n", {"a": [None]}, "TOML has no None"),
        ("a.toml", "[[a]]\n", {"a[1]": 1}, "must be a dict"),
        ("a.csv", "a\n", {"a": 1}, "use edit"),
    ],
)
def test_refusals(name, text, changes, message):
    with pytest.raises(ValueError, match=message):
        updated(name, text, changes)


VALUES = [0, -1.5, True, "word", "", "null", "012", "a: b # c", "'\"\\", "é😀\x1b\x85", "1\n2\n", " x\n", [], {}]
VALUES += [["a", {"k": [1]}], {"k": {"on": "off"}, "a b": [{"c": 1}]}]
OTHER_READERS = {"a.yml": YAML(typ="safe", pure=True).load, "a.toml": tomllib.loads}


def paths(data, path=()):
    """Every path that exists, and a new one in each collection."""
    if isinstance(data, (dict, list)):
        yield (*path, "new" if isinstance(data, dict) else len(data))
        for key in data if isinstance(data, dict) else range(len(data)):
            yield (*path, key)
            yield from paths(data[key], (*path, key))


@pytest.mark.parametrize("seed", range(3))
def test_random_keys(seed):
    chance = random.Random(seed)
    for name, text, _, _ in CASES:
        if not loaded(name, text) or any(mark in text for mark in ("*n", "!", "---", "2020")):
            continue
        for _ in range(8):
            expected = copy.deepcopy(loaded(name, text))
            path, item, parent = chance.choice(list(paths(expected))), chance.choice(VALUES), expected
            for key in path[:-1]:
                parent = parent[key]
            if name == "a.toml" and isinstance(path[-1], int) and "[[" in text and not isinstance(item, dict):
                continue
            if isinstance(parent, list) and path[-1] == len(parent):
                parent.append(item)
            else:
                parent[path[-1]] = item
            new = updated(name, text, {path: item})
            assert OTHER_READERS.get(name, lambda text: loaded("a.json", text))(new) == expected, (text, path, new)
            assert updated(name, new, {path: item}) == new
            if name != "a.toml" and not isinstance(item, (dict, list)):
                runs = difflib.SequenceMatcher(None, text.splitlines(), new.splitlines()).get_opcodes()
                assert sum(run[0] != "equal" for run in runs) <= 2, (text, path, new)
            text = new


def test_in_a_turn(session, root):
    make_files(
        root,
        {
            "bom.json": b'\xef\xbb\xbf{\r\n  "a": "\xc3\xa9",\r\n  "b": 1\r\n}',
            "wide.yaml": "a: é\r\nb: 1\r\n".encode("utf-16"),
            "sub/a.toml": "b = 1\n",
            ".mcp.json": "{}",
        },
    )
    before = tree_of(root)
    assert "out of range" in session.run("fs.update('bom.json', {'b': 2, 'c[4]': 1})").text
    assert "a value of type set" in session.run("fs.update('bom.json', {'b': {1}})").text
    assert "FileNotFoundError" in session.run("fs.update('missing.json', {'b': 1})").text
    assert session.run("fs.update('.mcp.json', {'b': 1})").status == "denied"
    assert tree_of(root) == before
    code = "import os\nos.chdir('sub')\nfor name in '../bom.json', '../wide.yaml', 'a.toml': fs.update(name, {'b': 2})"
    assert value(session, code + "\nfs.load('a.toml')") == {"b": 2}
    assert (root / "bom.json").read_bytes() == b'\xef\xbb\xbf{\r\n  "a": "\xc3\xa9",\r\n  "b": 2\r\n}'
    assert (root / "wide.yaml").read_bytes() == "a: é\r\nb: 2\r\n".encode("utf-16")
    session.undo()
    assert tree_of(root) == before
