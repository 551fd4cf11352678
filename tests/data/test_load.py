"""`fs.load`: each format as users save it, and the limits."""

import pytest

from cortex.data import files
from cortex.data.formats import format_of
from support import make_files, value


def load(name, text):
    return files.load(name, format_of(name), text)


@pytest.mark.parametrize(
    ("name", "text", "data"),
    [
        ("tsconfig.json", '// c\n{"a": "//", /* d */ "b": [1,],}', {"a": "//", "b": [1]}),
        ("a.jsonl", '{"a": "\u2028"}\r\n\r\n[1]', [{"a": "\u2028"}, [1]]),
        (".prettierrc", "semi: false", {"semi": False}),
        (".babelrc", "{}", {}),
        ("Cargo.lock", "d = 2020-01-02\nt = [07:32:00]", {"d": "2020-01-02", "t": ["07:32:00"]}),
        ("a.yml", "on: [no, 1:30, 2020-01-02, 010, 0x1f]", {"on": ["no", "1:30", "2020-01-02", 10, 31]}),
        ("a.yml", "[1e3, ~, '1', !!str 2, !!float 3, 1_000]", [1000.0, None, "1", "2", 3.0, "1_000"]),
        ("a.yml", "a: &a.b {x: 1, z: 1}\nb: {x: 2, <<: *a.b}", {"a": {"x": 1, "z": 1}, "b": {"x": 2, "z": 1}}),
        ("a.yml", "[!Ref a, !!python/name:os.system '']", [{"!Ref": "a"}, {"!!python/name:os.system": ""}]),
        ("a.yml.example", "---\na: 1\n---\nb: 2\n---\n", [{"a": 1}, {"b": 2}]),
        ("a.yml", "# nothing", None),
        ("a.csv", 'a,b\r\n\r\n"1\r\n2",007\r\n,\r\n', [{"a": "1\r\n2", "b": "007"}]),
        ("a.csv", "a;b, c\n1,5;2\n", [{"a": "1,5", "b, c": "2"}]),
        ("a.csv", "sep=|\na,b|c\n1,2|3", [{"a,b": "1,2", "c": "3"}]),
        ("a.csv", "a\nx;y\nz\n", [{"a": "x;y"}, {"a": "z"}]),
        ("a.csv", "a,b,\n1,,\n", [{"a": "1", "b": ""}]),
        ("a.jsonl", "// c\n1\n", [1]),
        ("a.TSV", 'a\tb\n"1" x\t2,3\n', [{"a": '"1" x', "b": "2,3"}]),
        ("a.csv", "", []),
    ],
)
def test_formats(name, text, data):
    assert load(name, text) == (data, [])


@pytest.mark.parametrize(
    ("name", "text", "data", "note"),
    [
        ("a.csv", "a,b\n1\n2,3,4\n", [{"a": "1", "b": None}, {"a": "2", "b": "3", "column_3": "4"}], "line 2"),
        ("a.csv", "a,a,\n1,2,3\n", [{"a": "1", "a_2": "2", "column_3": "3"}], "a_2, column_3"),
        ("a.csv", "Sales,\n\na,b\n1,2\n", [{"a": "1", "b": "2"}], "'Sales'"),
        ("a.json", '{"a": 1, "a": 2}', {"a": 2}, "'a' occurs twice"),
        ("a.yml", "a: 1\na: 2", {"a": 2}, "(line 2) occurs twice"),
    ],
)
def test_what_is_left_out_or_odd_gets_a_note(name, text, data, note):
    found, notes = load(name, text)
    assert (found, len(notes)) == (data, 1)
    assert note in notes[0]


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
BAD = {
    "a.json:2: Expecting": '{\n"a": }',
    "a.json: The file is empty": "",
    "a.json:2: Extra data.*jsonl": "1\n2",
    "a.json:2: Values are nested": "\n" + "[" * 100_000,
    "b.json:1: Values are nested": "[" * 101 + "]" * 101,
    "a.json:1: An integer": "9" * 100_000,
    "a.jsonl:3: ": "1\n\n{",
    "a.yml:2: ": "a: 1\n b: 2",
    r"a.yml:2: .* The line is '\\tb: 1'": "a:\n\tb: 1",
    "a.yml:2: control": "a: 1\nb: \x01",
    "a.yml:7: Aliases repeat": LAUGHS,
    "a.yml:1: The alias .a lies inside": "&a [*a]",
    "a.yml:1: The alias .js has no anchor": "a: *js",
    "a.yml:1: A key is": "a: {{ b }}",
    "a.yml:1: Values are nested": "[" * 100_000,
    "a.yml:100: Values are nested": "- &a0 []\n" + "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(200)),
    "a.yml:1: An integer": "0x" + "f" * 100_000,
    "a.toml:2: ": "a = 1\na = 2\n",
    "a.toml:1: Values are nested": "a = " + "[" * 100_000,
    "b.toml:1: Values are nested": "a" + ".a" * 100_000 + " = 1",
    "a.toml:1: An integer": "a = " + "9" * 100_000,
    "a.csv:2: A quoted cell": 'a,b\n1,"2\n3,4\n',
}


@pytest.mark.parametrize("message", BAD)
def test_errors_name_the_file_and_the_line(message):
    with pytest.raises(ValueError, match=f"^{message}"):
        load(message.partition(":")[0], BAD[message])


def test_in_a_turn(session, root):
    table = "name;price\r\nCafé;1,5\r\n"
    make_files(root, {"a.csv": table.encode("utf-8-sig"), "b.csv": table.encode("utf-16"), "a.ini": "[a]"})
    make_files(root, {"big.yml": "#" * (9 << 20), "r.csv": "a,b\n1\n", ".env.json": "{}"})
    assert value(session, "fs.load('a.csv') + fs.load('b.csv')") == [{"name": "Café", "price": "1,5"}] * 2
    assert "r.csv: rows without" in session.run("fs.load('r.csv')").text
    assert "none of the data formats" in session.run("fs.load('a.ini')").text
    assert "larger than 8 MiB" in session.run("fs.load('big.yml')").text
    assert "FileNotFoundError" in session.run("fs.load('missing.yml')").text
    assert session.run("fs.load('.env.json')").status == "denied"
