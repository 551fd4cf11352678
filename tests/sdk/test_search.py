"""`glob` and `grep`, with and without ripgrep."""

import os
import random
import re

import pytest

from cortex import Session
from cortex.effects.search import ripgrep
from cortex.reflexes.policy import BuiltinRules
from cortex.types import PASS, Verdict
from cortex_sdk._search.scope import split_patterns
from cortex_sdk.text import decode
from support import make_files, value

PROJECT = {
    ".gitignore": "build/\n*.log\n",
    ".hidden.py": "",
    "a.py": "import os\nTODO one\n",
    "app/[id]/page.tsx": "",
    "build/out.py": "TODO built\n",
    "debug.log": "TODO logged\n",
    "src/b.py": "one\ntwo\nTODO two\nthree\nfour\n",
    "src/c.js": "// todo three",
    "src/deep/d.py": "",
}
ODD_NAMES = ["-", "--help", "a b.txt", "café.txt", "new\n\nline.txt", "x:1:y.txt", "\udcff.txt"]


@pytest.fixture(params=["ripgrep", "python"])
def engine(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(ripgrep, "locate", lambda: None)
    else:
        assert ripgrep.locate()


def found(session, call):
    return value(session, f"import re\n[f'{{m.file}}:{{m.line}}:{{m.text}}' for m in {call}]")


def failure(session, code):
    result = session.run(code)
    assert result.status == "error", result.text
    return result.text


def test_glob_patterns(session, repo):
    make_files(repo, PROJECT)
    expected = {
        "'*.py'": [".hidden.py", "a.py"],
        "'**/*.py'": [".hidden.py", "a.py", "src/b.py", "src/deep/d.py"],
        "'src/*.{py,js}'": ["src/b.py", "src/c.js"],
        "'{a,src/{b,deep/d}}.py'": ["a.py", "src/b.py", "src/deep/d.py"],
        "['a.py', '?.py', './src//[b-c].*']": ["a.py", "src/b.py", "src/c.js"],
        "'src/**'": ["src/b.py", "src/c.js", "src/deep/d.py"],
        "'*.py', 'src'": ["src/b.py"],
        "'../a.*', 'src'": ["a.py"],
        f"'{repo}/src/*.js'": ["src/c.js"],
        "'*/'": ["app", "src"],
        "'app/[id]/*.tsx'": ["app/[id]/page.tsx"],
        "'**/*.py', ignore=['deep', '.*']": ["a.py", "src/b.py"],
        "'**/*.py', 'src', ignore='src/deep/**'": ["src/b.py"],
        "['src/**', '!*.py']": ["src/c.js"],
        "'**/{out.py,*.log,HEAD}'": [],
        "'**/{out.py,*.log,HEAD}', include_ignored=True": ["build/out.py", "debug.log"],
        "'*', 'build'": ["build/out.py"],
        "'**/*.py', limit=2": [".hidden.py", "a.py"],
        "'**/*.py', limit=0": [],
        "'nowhere/*'": [],
        "[]": [],
    }
    assert {call: value(session, f"glob({call})") for call in expected} == expected


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("{a,b/{c,d}}.{x,y}", ["a.x", "a.y", "b/c.x", "b/c.y", "b/d.x", "b/d.y"]),
        ("{a,}", ["a", ""]),
        ("${a,b}", ["$a", "$b"]),
        ("{../a,b}", ["../a", "b"]),
        ("{[,}],b}", ["[,}]", "b"]),
        (r"{\*,a\,b}", [r"\*", r"a\,b"]),
        ("{{name}}/{a,b}", ["{{name}}/a", "{{name}}/b"]),
        *((plain, [plain]) for plain in ["", "{}", "{a}", "{1..3}", "{a,b", r"\{a,b\}", "[{]a,b}"]),
    ],
)
def test_braces_expand_only_at_commas(pattern, expected):
    assert split_patterns(pattern, ())[0] == expected


@pytest.mark.parametrize("pattern", ["{a,b}" * 11, "a" * 5000, "{a," * 1000 + "}" * 1000], ids=["many", "long", "deep"])
def test_a_huge_pattern_is_refused(pattern):
    with pytest.raises(ValueError, match="too many choices"):
        split_patterns(pattern, ())


def test_the_brace_library_does_not_hide_a_workspace_module(session, root):
    make_files(root, {"bracex.py": "OWN = True"})
    assert value(session, "import bracex; bracex.OWN, glob('*.{py,js}')") == [True, ["bracex.py"]]


def test_results_can_be_opened_from_where_the_program_is(session, root, tmp_path):
    make_files(tmp_path, {"project/src/a.py": "x", "project/b.py": "x", "other/c.py": "x"})
    code = "import os\nos.chdir('src')\n[glob('*'), glob('*.py', '..'), [m.file for m in grep('x', '../../other')]]"
    assert value(session, code) == [["a.py"], [f"{root}/b.py"], [f"{tmp_path}/other/c.py"]]


def test_glob_sees_each_change_at_once(session):
    code = """
for n in range(30):
    write(f'd{n}/f.txt', 'x') if n % 2 else sh(f'mkdir d{n}; echo x > d{n}/f.txt')
    assert len(glob('**/*.txt')) == len(grep('x', glob='*.txt')) == n + 1
write('.gitignore', 'd*')
glob('**')
"""
    assert value(session, code) == [".gitignore"]


def test_links(session, root):
    make_files(root, {"real/a.txt": "needle"})
    for name, target in {"file": "real/a.txt", "directory": "real", "loop": ".", "broken": "nowhere"}.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe")
    assert value(session, "[glob('**'), glob('directory/*')]") == [["file", "real/a.txt"], ["directory/a.txt"]]
    assert found(session, "grep('needle') + grep('needle', 'file')") == ["real/a.txt:1:needle", "file:1:needle"]


def test_odd_names(session, root, engine):
    names = sorted([*ODD_NAMES, *(f"{directory}.d/{name}" for directory in ODD_NAMES for name in "ab")])
    make_files(root, dict.fromkeys(names, "needle\n"))
    assert value(session, f"glob('**') == [m.file for m in grep('needle')] == {names!r}") is True


def test_grep_options(session, repo, engine):
    make_files(repo, PROJECT)
    one, two, three = "a.py:2:TODO one", "src/b.py:3:TODO two", "src/c.js:1:// todo three"
    expected = {
        "'TODO'": [one, two],
        "'TODO', ignore_case=True": [one, two, three],
        "re.compile('to do  # a comment', re.I | re.X)": [one, two, three],
        "'(?<=TODO )t'": [two],
        "'TODO', 'src'": [two],
        "'TODO', ['src/b.py', 'a.py']": [one, two],
        "'TODO', 'debug.log'": ["debug.log:1:TODO logged"],
        "'(?i)todo', glob='*.py'": [one, two],
        "'(?i)todo', glob='!*.py'": [three],
        "'(?i)todo', 'src', glob='src/*.js'": [three],
        "'TODO [bl]', include_ignored=True": ["build/out.py:1:TODO built", "debug.log:1:TODO logged"],
        "'*.log', literal=True": [".gitignore:2:*.log"],
        "'TODO', limit=1": [one],
        r"r'^two\s+TODO'": [],
        r"r'^two\s+TODO', multiline=True": ["src/b.py:2:two\nTODO two"],
        r"'three\nfour\n', literal=True": ["src/b.py:4:three\nfour"],
    }
    assert {call: found(session, f"grep({call})") for call in expected} == expected


def test_context(session, root, engine):
    make_files(root, {"a.txt": "x1\r\na\r\nb\r\nc\r\nd\r\n\r\nx2\r\nx3\r\n"})
    assert value(session, r"[[m.line, m.context] for m in grep(r'x\d', context=2)]") == [
        [1, "x1\na\nb"],
        [7, "d\n\nx2\nx3"],
        [8, "\nx2\nx3"],
    ]


def test_a_match_is_plain_data(session, root):
    make_files(root, {"a.txt": "x" * 5000})
    match = {"file": "a.txt", "line": 1, "text": "x" * 5000}
    assert value(session, "state.found = grep('x')\nstate.found") == [match]
    assert value(session, "m = state.found[0]\nfile, line, text = m\n[m['line'], line, len(repr(m)) < 300]") == [
        1,
        1,
        True,
    ]


def test_every_encoding_is_searched_and_no_binary(session, root, engine):
    text = "first\r\ncafé €\r\n"
    codecs = ["cp1252", "utf-16", "utf-16-be", "utf-32", "utf-8", "utf-8-sig"]
    files = {f"{codec}.{suffix}": text.encode(codec) for codec in codecs for suffix in ("txt", "unusual")}
    files["mac.txt"] = text.replace("\n", "").encode()
    make_files(root, files | dict.fromkeys(["binary.txt", "binary.bin"], b"\0\1\2\n" + text.encode()))
    assert found(session, "grep(r'^CAFÉ\\W€$', ignore_case=True)") == [f"{name}:2:café €" for name in sorted(files)]
    assert found(session, "grep('^first$')") == [f"{name}:1:first" for name in sorted(files)]
    assert found(session, r"grep(r't\ncaf.\b')") == [f"{name}:1:first\ncafé €" for name in sorted(files)]


def test_carriage_returns_can_be_searched_for(session, root, engine):
    make_files(root, {"dos.txt": "a\r\n", "unix.txt": "a\n"})
    assert value(session, r"[m.file for m in grep(r'\r$') + grep(r'a\r\n')]") == ["dos.txt", "dos.txt"]


def test_secrets_are_skipped_also_through_links(session, root, engine):
    make_files(root, {".env": "KEY=hunter2", "keys/id_rsa": "KEY".encode("utf-16"), ".env.example": "KEY="})
    make_files(root, {".aws/credentials": "KEY=hunter2"})
    (root / "innocent.txt").symlink_to(".env")
    (root / "directory").symlink_to(".aws")
    assert found(session, "grep('KEY', include_ignored=True)") == [".env.example:1:KEY="]
    for path in (".env", "innocent.txt", "directory"):
        result = session.run(f"print(grep('KEY', {path!r}))")
        assert result.status == "denied" or result.output.strip() == "[]"


def test_what_a_rule_keeps_from_reading_is_kept_from_grep(session, root, engine, monkeypatch):
    def judge(self, op):
        guarded = op.kind == "read" and any("private" in os.path.basename(path) for path in op.paths)
        return Verdict("deny", ("private",), "It is private.") if guarded else PASS

    monkeypatch.setattr(BuiltinRules, "judge", judge)
    make_files(root, dict.fromkeys(["a.txt", "private.txt", "z.txt"], "needle"))
    result = session.run("[m.file for m in grep('needle')]")
    assert result.value == ["a.txt", "z.txt"]
    assert "skipped files" in result.text
    assert session.run("grep('needle', 'private.txt')").status == "denied"


def test_the_store_is_not_searched(root, monkeypatch):
    monkeypatch.setenv("CORTEX_HOME", str(root / "store"))
    make_files(root, {"a.txt": "needle"})
    with Session(root) as session:
        assert found(session, "grep('^needle$')") == ["a.txt:1:needle"]


ATOMS = (
    r"a b ab aa (?:ab|1b) k s é É € . \w \W \d \s \S [ab] [^a] [a-zé] [^\W\d] [\n] \x20 \. (?:a|) (?>a*) "
    r"\b \B ^ $ \A \Z (?=a) (?!b) (?<=a) (?<!é) (a|é)\1 (?i:K) (?i:é) (?a:\w) (?s:.)"
)


def random_pattern(chance):
    atoms = ATOMS.split()
    repeats = ["", "", "", "", "*", "+", "?", "{2}", "{0,20}?", "++"]
    parts = [(chance.choice(atoms), chance.choice(repeats)) for _ in range(chance.randint(1, 4))]
    pattern = "".join(f"(?:{atom}){repeat}" if repeat else atom for atom, repeat in parts)
    return chance.choice(["", "", "(?i)", "1|"]) + pattern


def test_ripgrep_changes_no_result(session, root):
    chance = random.Random(7)
    files = {}
    for codec in ("utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-32"):
        for number, end in enumerate(("\n", "\r\n", "\r")):
            letters = "aabbkK1 .éÉ€\t" + ("" if codec == "cp1252" else "\u212a\u017f\u0663😀")
            lines = ["".join(chance.choices(letters, k=chance.randint(0, 5))) for _ in range(12)]
            files[f"{codec}{number}.txt"] = end.join([*lines, "last"]).encode(codec)
    make_files(root, files)
    texts = {name: re.sub("\r\n?", "\n", decode(data, name)) for name, data in sorted(files.items())}
    for _ in range(80):
        pattern = random_pattern(chance)
        by_line = [
            [name, number]
            for name, text in texts.items()
            for number, line in enumerate(text.split("\n"), 1)
            if re.search(pattern, line)
        ]
        whole = [name for name, text in texts.items() if re.search(pattern, text, re.MULTILINE)]
        assert value(session, f"sorted({{m.file for m in grep({pattern!r}, multiline=True)}})") == whole, pattern
        if r"[\n]" not in pattern:
            assert value(session, f"[[m.file, m.line] for m in grep({pattern!r})]") == by_line, pattern


def test_more_files_and_output_than_one_ripgrep_takes(session, root, monkeypatch):
    monkeypatch.setattr(ripgrep, "_MAX_ARGUMENT_BYTES", 100)
    monkeypatch.setattr(ripgrep, "_MAX_OUTPUT", 2000)
    make_files(root, {f"{number // 3}/{number}.txt": "needle\n" * 10 for number in range(50)})
    assert value(session, "len(set(grep('needle')))") == 500


def test_one_large_file(session, root):
    make_files(root, {"big.log": "hay\n" * 200_000 + "needle"})
    assert found(session, "grep('needle', 'big.log')") == ["big.log:200001:needle"]


def test_too_many_results_are_an_error_and_never_a_silent_cut(root, engine):
    make_files(root, {f"{number}.txt": "needle\n" for number in range(6)} | {"cortex.toml": "[limits]\nlisted = 5\n"})
    with Session(root) as session:
        assert "More than 5 paths" in failure(session, "glob('*.txt')")
        assert "More than 5 lines" in failure(session, "grep('needle', limit=9)")
        assert value(session, "[len(glob('[0-4].txt')), len(grep('needle', limit=5))]") == [5, 5]


def test_bad_calls_name_their_cause(session, root):
    make_files(root, {"a.txt": ""})
    expected = {
        "glob('*', 'nowhere')": "FileNotFoundError",
        "glob('*', 'a.txt')": "NotADirectoryError",
        "glob(None)": "A file pattern is a str",
        "glob('{a,b}' * 30)": "too many choices",
        "glob('*', limit=-1)": "limit must be",
        "grep('x', 'nowhere')": "FileNotFoundError",
        "grep(b'x')": "not bytes",
        "grep('x', context='2')": "context must be",
    }
    for code, message in expected.items():
        assert message in failure(session, code)


def test_a_catastrophic_pattern_ends_with_the_turn(session, root, engine):
    make_files(root, {"a.txt": "a" * 60})
    assert session.run("grep(r'(a+)+(?=b)')", timeout=0.5).status == "timeout"
    assert found(session, "grep('c')") == []
