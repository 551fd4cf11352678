"""The parser accepts what bash accepts, and builds the tree that the analysis relies on."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortex.bash import lexer
from cortex.bash.lexer import parse, tokenize
from cortex.bash.nodes import Block, Function, Pipeline, Quoted, Redirect, Simple, UnreadableError

VALID = [
    *("", "\n\n", "# a", "a;", "a &", "a &\nb", "a &&\n\nb", "a |\nb", "! a", "!", "time { a; }", "$()"),
    *("(a)", "{ a; }", "{ (a) }", "{ a & }", "(a) >f | b", "[[ a ]] 2>f", "((1)) >f", "((a) | b)"),
    *("if a; then b; fi", "if a\nthen b\nelif c; then d\nelse e\nfi", "if [[ a ]] then b; fi"),
    *("while a; do b; done <f", "until a; do b; done", "{ while a; do b; done }", "select x in a; do b; done"),
    *("for x in a; do b; done", "for x do b; done", "for x\ndo b; done", "for ((;;)) do a; done"),
    *("case a in esac", "case a in\n(a|b) c;&\nd) ;;\n*) e\nesac", "a $(case b in c) d;; esac)"),
    *("f() { a; }", "f()\n(a)", "function f { a; } >g", "f() [[ a ]]", "f() if a; then b; fi"),
    *("! a | b", "a | time b", "a && ! b", "a <<E 2>&1 | b\nfi\nE", "a <<E &&\n(\nE\nb"),
]
INVALID = [
    *(
        ";",
        "a;;",
        "a; ;",
        "a\n;",
        "a & ;",
        "&& a",
        "a &&",
        "a |",
        "a | | b",
        "a | !",
        "a && ; b",
        "fi",
        "done",
        ")",
        "}",
    ),
    *("a | ! b", "a |&\n! b"),
    *("(a", "( )", "{ a }", "{ }", "(a) b", "(a) x=1", "{ a; } { b; }", "[[ a ]] b", "a (b)", "a >"),
    *("if a; fi", "if a; then fi", "if; then a; fi", "if a; then b; else fi", "if a; then b; done"),
    *("if a; then b; else c; elif d; then e; fi", "while a; done", "while a; do done", "for x in a; b; done"),
    *("case a in b) c", "case a in b) c;; ;; esac", "f() a", "f()", "a $(fi)", "a 'b", 'a "b', "a $(b"),
]


@pytest.mark.parametrize("source", VALID + INVALID)
def test_a_script_is_accepted_if_bash_accepts_it(source):
    in_bash = subprocess.run(["bash", "-n", "-c", source], capture_output=True).returncode == 0
    try:
        parse(source)
    except UnreadableError:
        is_accepted = False
    else:
        is_accepted = True
    assert is_accepted == in_bash == (source in VALID)


A, B, C, D = (Simple([], [name], [], name) for name in "abcd")


@pytest.mark.parametrize(
    ("source", "tree"),
    [
        ("a && b | c; d", Block([A, Pipeline([B, C]), D])),
        ("a | (b) | c || d", Block([Pipeline([A, Block([B], is_subshell=True), C]), D])),
        ("if a; then b; c; else d; fi", Block([A, Block([B, C]), D], is_conditional=True)),
        (
            "for x in 1 2; do a; done >f",
            Block([A], [Redirect(">", "f")], variable="x", values=["1", "2"], is_loop=True),
        ),
        ("case x in y) a;; esac", Block([Simple([], [":", "y"], []), A], values=["x"], is_conditional=True)),
        ("f() { a; }", Function("f", Block([Block([A])]))),
        ("rm 2>/dev/null /", Simple([], ["rm", "/"], [Redirect(">", "/dev/null", "2")], "rm 2>/dev/null /")),
    ],
)
def test_the_tree(source, tree):
    assert parse(source) == tree


def test_a_quote_inside_a_quoted_delimiter_belongs_to_it():
    first, second = parse("a <<\"it's\"\nits\nit's\nb").body
    assert (first.redirects[0].target, second) == ([Quoted("its\n")], B)


def test_a_broken_script_still_has_tokens():
    tokens = tokenize("fi; cat <<E\n`\nE\npython -c 'cut short\nrest")
    assert [token.kind for token in tokens] == ["fi", ";", "command", "\n", "command"]
    assert tokens[-1].command.words == ["python", "-c", "'cut", "short"]


_WORDS = "if then elif else fi while until for select do done case esac function time -p coproc ls a=1 > < `if` # ' \\"


@given(
    st.lists(st.sampled_from([*_WORDS.split(), *" \t;&|\n(){}!", "[[", "$("]), max_size=5), st.sampled_from(["", " "])
)
def test_the_shortcut_for_one_command_changes_no_token(words, separator):
    with_shortcut = tokenize(source := separator.join(words))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lexer, "_is_one_command", lambda source: False)
        assert tokenize(source) == with_shortcut


@pytest.mark.parametrize("keyword", _WORDS.partition(" ls")[0].replace(" -p", "").split())
def test_no_keyword_takes_the_shortcut(keyword):
    assert not lexer._is_one_command(f" {keyword} x")
