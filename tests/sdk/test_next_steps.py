"""An error or an empty result tells the model what to send next."""

import pytest

from cortex import Session
from cortex_sdk.worker import javascript
from support import make_files, run_git, value


def test_a_commit_with_nothing_staged(repo, session):
    make_files(repo, {"a": "1"})
    run_git(repo, "add", "a")
    run_git(repo, "commit", "-qm", "First")
    make_files(repo, {"a": "2", "new.py": ""})
    error = session.run("git.commit('Second')").error
    assert "CommandFailed" in error and "git.commit(message, all=True)" in error
    error = session.run("git.commit('Second', all=True)\ngit.commit('Third', all=True)").error
    assert "git.add(path)" in error and "new.py" in error


def test_a_hooks_refusal_keeps_its_own_words(repo, session):
    make_files(repo, {"a": "1", ".git/hooks/pre-commit": "#!/bin/sh\necho lint failed; exit 1\n"})
    (repo / ".git/hooks/pre-commit").chmod(0o755)
    error = session.run("git.add('a'); git.commit('First')").error
    assert "lint failed" in error and "all=True" not in error


def test_an_empty_search_for_tools_says_why(root, session):
    assert "no outside tools" in session.run("tools.search('issue')").text

    def weather(city: str):
        """The forecast."""

    with Session(root, tools={"weather": weather}) as other:
        result = other.run("tools.search('issue')")
    assert result.value == [] and 'words "issue"' in result.text and "Configured: weather" in result.text


def advice(source):
    try:
        exec(compile(source, "<program>", "exec"), {})
    except Exception as error:
        return javascript.hint(error, source)
    raise AssertionError("the program ran")


@pytest.mark.parametrize(
    ("source", "equivalent"),
    [
        ("const text = await fs.readFile('a.js', 'utf8');\nconsole.log(text);", 'read("a.txt")'),
        ("let files: string[] = await glob('**/*.ts');", "glob("),
        ("// Don't run it twice\nconst done = await sh(`npm test`);", 'sh("npm test"'),
        ("import { execSync } from 'node:child_process';\nexecSync('ls');", "sh("),
        ("for (const name of names) {\n  console.log(name);\n}", "print("),
        ("async function main() {\n  return 1;\n}", "print("),
        ("interface Row { id: number }", "print("),
        ("[1, 2].map(x => x * 2)", "for x in items"),
        ("console.log('hello')", "print(value)"),
        ("JSON.parse('{}')", "fs.load("),
        ("import os as fs\nfs.readFileSync('a')", "read("),
        ("object().exitCode", "result.exit_code"),
    ],
)
def test_javascript_is_told_the_python(source, equivalent):
    assert "language here is Python" in advice(source) and equivalent in advice(source)


@pytest.mark.parametrize(
    "source",
    [
        "edit('a.js', 'const a = 1', 'let a = () => 2'",
        'write("a.js", """\nconst a = 1;\n""")\nif True print(1)',
        'write("a.js", "\nconst a = 1;\n")',
        "# const a = 1\nprint 1",
        "half = (7\n// 2)\nundefined_name",
        "if 1 => 2: pass",
    ],
)
def test_python_that_holds_javascript_is_not(source):
    assert advice(source) == ""


def test_the_advice_reaches_the_result(session):
    result = session.run("const done = await sh('npm test');")
    assert result.status == "error" and "SyntaxError" in result.error and "language here is Python" in result.text


def test_a_pattern_that_is_no_regular_expression_is_searched_as_text(session, root):
    make_files(root, {"a.py": "x = total(1)\ntotal\nsum(2) || z\n"})
    result = session.run("grep('total(')")
    assert [match["line"] for match in result.value] == [1] and "literal text" in result.text
    assert value(session, "[m.line for m in grep('TOTAL(|sum(', ignore_case=True)]") == [1, 3]
    assert value(session, "[m.line for m in grep('2) || z')]") == [3]


def test_matches_print_as_ripgrep_prints_them(session, root):
    make_files(root, {"a.py": "one\nhit\nhit\nfour\nfive\nsix\nhit\n", "b/c.py": "hit\n"})
    plain = "a.py\n2:hit\n3:hit\n7:hit\n\nb/c.py\n1:hit"
    for code in ("grep('hit')", "print(grep('hit')[:9])", "[m for m in grep('hit')]", "state.m = grep('hit'); state.m"):
        assert session.run(code).text == plain
    assert session.run("print(state.m[0])").text == "a.py:2:hit"
    assert session.run("grep('hit', 'a.py', context=1)").text == "a.py\n1-one\n2:hit\n3:hit\n4-four\n--\n6-six\n7:hit"
    assert session.run(r"grep('four\nfive', multiline=True)").text == "a.py\n4:four\n5:five"
