"""Structural patterns and their replacements, on text."""

import pytest

from cortex.code import patterns, rewriting
from cortex.code.languages import BY_EXTENSION

BODIES = {
    "python": "def main():\n    %s\n",
    "javascript": "function main() {\n  %s;\n}\n",
    "typescript": "function main(): void {\n  %s;\n}\n",
    "tsx": "function main(): void {\n  %s;\n}\n",
    "go": "package p\n\nfunc main() {\n\t%s\n}\n",
    "rust": "fn main() {\n    %s;\n}\n",
    "java": "class Main {\n  void main() {\n    %s;\n  }\n}\n",
    "c": "void main(void) {\n  %s;\n}\n",
    "cpp": "void main() {\n  %s;\n}\n",
}


def found(language, pattern, source):
    matches = patterns.find(patterns.compile_pattern(pattern, language), patterns.parse(source, language))
    return [source[match.start : match.end] for match in matches]


def rewritten(language, pattern, replacement, source):
    return rewriting.rewrite(patterns.compile_pattern(pattern, language), replacement, source)


@pytest.mark.parametrize("language", sorted(set(BY_EXTENSION.values())))
@pytest.mark.parametrize(
    ("pattern", "replacement", "old", "new", "count"),
    [
        ("foo($A)", "bar($A)", "foo(x)", "bar(x)", 1),
        ("foo($A)", "bar($A)", 'y = foo("é😀 foo(1)") + foo(foo(2))', 'y = bar("é😀 foo(1)") + bar(bar(2))', 3),
        ("foo($A)", "bar($A)", "foo(1, 2)", "foo(1, 2)", 0),
        ("foo()", "bar()", "foo()", "bar()", 1),
        ("fmt.Println($A)", "log.Print($A)", "fmt.Println(x)", "log.Print(x)", 1),
        ("$A.next()", "$A.step()", "a.next().next()", "a.step().step()", 2),
        ("foo($A, $$$REST)", "bar($$$REST, $A)", "foo(1, 2,  3) + foo(4)", "bar(2,  3, 1) + bar(4)", 2),
        ("foo($$$ARGS)", "bar(0, $$$ARGS)", "y = foo() + foo(1)", "y = bar(0) + bar(0, 1)", 2),
        ("foo($$$FIRST, $Z)", "bar($Z, $$$FIRST)", "y = foo(1, 2, 3) + foo(4)", "y = bar(3, 1, 2) + bar(4)", 2),
        ("foo($$$)", "bar($$$)", "foo(1, 2)", "bar(1, 2)", 1),
        ("foo($A, $B)", "bar($B, $B)", "foo(foo(1, 2), foo(3, 4))", "bar(bar(4, 4), bar(4, 4))", 2),
        ("$A * $A", "square($A)", "y = f(a * a, a * b)", "y = f(square(a), a * b)", 1),
        ("return $A", "return wrap($A)", "return x", "return wrap(x)", 1),
        ("y = $A", "z = $A", "y = 1", "z = 1", 1),
        ("foo", "bar", "y = foo(food)", "y = bar(food)", 1),
    ],
)
def test_in_every_language(language, pattern, replacement, old, new, count):
    done = rewritten(language, pattern, replacement, BODIES[language] % old)
    assert done == (BODIES[language] % new, count, [])


@pytest.mark.parametrize(
    ("language", "pattern", "source", "expected"),
    [
        ("python", "f($A)", "# f(1)\n'f(2)'\nf'{f(3)}'", ["f(3)"]),
        ("python", "def $F($$$A)", "async def f(a):\n    pass", ["def f(a)"]),
        ("python", "class $C(Base):", "class A(Base):\n    pass", ["class A(Base):"]),
        ("python", "except $E: $$$B", "try: a\nexcept E: b", ["except E: b"]),
        ("python", "k=$V", "f(k=1)\nk = 2", ["k=1", "k = 2"]),
        ("python", "f('a')", "f('a'); f(\"a\"); f('b')", ["f('a')", 'f("a")']),
        ("python", "@cache", "@cache\ndef f(): pass", ["@cache"]),
        ("python", '"k": $V', 'x = {"k": 1}', ['"k": 1']),
        (
            "python",
            "f($$$, k=$V, $$$)",
            "f(k=1); f(0, k=1); f(k=1, j=2); f(j=2)",
            ["f(k=1)", "f(0, k=1)", "f(k=1, j=2)"],
        ),
        ("python", "from a import $B", "from a import b", ["from a import b"]),
        ("python", 'sh("ls $HOME/bin")', 'sh("ls $HOME/bin"); sh("ls")', ['sh("ls $HOME/bin")']),
        ("javascript", "key: $V", "x = {key: 1}", ["key: 1"]),
        ("javascript", "run($$$A) { $$$B }", "class A { run(a) { b; } }", ["run(a) { b; }"]),
        ("javascript", "function $F($$$A)", "function f(a) { b; }", ["function f(a)"]),
        ("javascript", "catch ($E) { $$$B }", "try {} catch (e) { b; }", ["catch (e) { b; }"]),
        ("javascript", "$($A).hide()", "$('a').hide(); f('a').hide()", ["$('a').hide()"]),
        ("javascript", "import $A from $B", "import a from 'a'; f()", ["import a from 'a'"]),
        ("java", "void $F($P) { $$$ }", "class A { void f(int a) {} }", ["void f(int a) {}"]),
        ("tsx", "<Button $$$P />", "x = <Button a={1} b />", ["<Button a={1} b />"]),
        ("typescript", "$A as any", "f(x as any)", ["x as any"]),
        (
            "go",
            "if err != nil { $$$B }",
            "func f() {\nif err != nil {\na()\nb()\n}\n}",
            ["if err != nil {\na()\nb()\n}"],
        ),
        ("go", "func $F($$$A) error { $$$B }", "func f(a int) error { b() }", ["func f(a int) error { b() }"]),
        ("go", "$A, err := $B", "func f() { a, err := g() }", ["a, err := g()"]),
        ("go", "Name: $V", "var a = T{Name: 1}", ["Name: 1"]),
        ("rust", "$A.unwrap()", "fn f() { assert!(vec![a.unwrap()].is_empty()); }", ["a.unwrap()"]),
        ("rust", "println!($$$A)", 'fn f() { println!("{}", a); }', ['println!("{}", a)']),
        ("rust", "let $A = $B", "fn f() { let a = 1; }", ["let a = 1"]),
        ("rust", "Vec<$T>", "fn f(a: Vec<u8>) {}", ["Vec<u8>"]),
        ("java", "foo($A);", "class A { void f() { foo(1); x = foo(2); } }", ["foo(1);"]),
        ("java", "new $T($$$A)", "class A { B b = new B(1); }", ["new B(1)"]),
        ("java", "public void $F() { $$$B }", "class A { public void f() { a(); } }", ["public void f() { a(); }"]),
        ("java", "@Test", "class A { @Test void f() {} }", ["@Test"]),
        ("c", "if ($A) { $$$B }", "void f() { if (a) { b; c; } else d; }", ["if (a) { b; c; }"]),
        ("c", "int $F($$$A) { $$$B }", "int f(int a, int b) { c; }", ["int f(int a, int b) { c; }"]),
        ("c", "free($P);", "void f() { free(p); }", ["free(p);"]),
        ("c", "$P->next", "void f() { g(p->next); }", ["p->next"]),
        ("c", "#include <a.h>", "#include <a.h>\n#include <b.h>\n", ["#include <a.h>"]),
        ("cpp", "std::move($A)", "void f() { g(std::move(a)); }", ["std::move(a)"]),
        ("cpp", "std::make_unique<$T>($$$A)", "auto a = std::make_unique<B>(1);", ["std::make_unique<B>(1)"]),
        ("cpp", "std::vector<$T>", "std::vector<int> a;", ["std::vector<int>"]),
    ],
)
def test_fragments(language, pattern, source, expected):
    assert found(language, pattern, source) == expected


@pytest.mark.parametrize("language", BODIES)
@pytest.mark.parametrize("pattern", ["foo($A", "foo(((", ")(", "a();\nb();", "$A +", r"foo\(.*\)"])
def test_what_is_not_one_node_is_refused(language, pattern):
    assert patterns.compile_pattern(pattern, language) is None


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("language", "pattern", "replacement", "old", "new"),
    [
        ("python", "f($A)", "with a:\n\n    g($A)", "if x:\n    f([\n        1,\n    ])\n",
         "if x:\n    with a:\n\n        g([\n            1,\n        ])\n"),
        ("python", "f($A)", "with a:\n    g($A)", "if x:\n\tf(1)\n", "if x:\n\twith a:\n\t\tg(1)\n"),
        ("python", "f($A)", "with a:\n    g($A)", 'f("""1\n2""")\n', 'with a:\n    g("""1\n2""")\n'),
        ("python", "f($A)", 'g("""1\n2""")', "if x:\n    f(1)\n", 'if x:\n    g("""1\n2""")\n'),
        ("python", "with a: $$$B", "$$$B", "if x:\n    with a:\n        b\n\n        c\n", "if x:\n    b\n\n    c\n"),
        ("python", "if $A: $$$B", "if not $A: $$$B", "if a:\n  if b:\n    c\n  d\nelse:\n  e\n",
         "if not a:\n  if not b:\n    c\n  d\nelse:\n  e\n"),
        ("python", "if $A: $B", "if not $A: $B", "if a:\n  b\n  c\nelse:\n  d\n", "if not a:\n  b\n  c\nelse:\n  d\n"),
        ("python", "f($$$A)", "g($$$A)", "x = f(\n    1,\n    2,\n)\n", "x = g(\n    1,\n    2,\n)\n"),
        ("python", "f($$$A)", "g($$$A, k=1)", "f(1, 2,)\n", "g(1, 2, k=1)\n"),
        ("python", "f($$$A)", "g($$$A, k=1)", "f(1,  # one\n)\n", "g(1,  # one\nk=1)\n"),
        ("python", "f($$$A)", "g(\n    0,\n    $$$A,\n)", "f()\n", "g(\n    0,\n)\n"),
        ("python", "print($$$A)", "", "if x:\n    print(1)\n    a\n", "if x:\n    a\n"),
        ("python", "$F($A)", "$F_async($A, '$HOME costs $5')", "f(1)\n", "f_async(1, '$HOME costs $5')\n"),
        ("javascript", "f($A)", "$(`${$A}`, $el)", "f(a);\n", "$(`${a}`, $el);\n"),
        ("javascript", "var $A = $B", "let $A = $B", "var a = 1, b;\nvar c = 3;\n", "let a = 1, b;\nlet c = 3;\n"),
        ("python", "$O.f($$$A)", "g($$$A) + g($$$A, $O)", "o.f(x for x in y)\n",
         "g(x for x in y) + g((x for x in y), o)\n"),
        ("python", "f($A, $$$B)", "g($A, $$$B)", "f(f(x) for x in y)\n", "g(g(x) for x in y)\n"),
        ("javascript", "debug($A)", "", "if (a)\n  debug(1);\nb;\n", "if (a)\n  ;\nb;\n"),
        ("go", "func f() { $$$B }", "func g() { $$$B }", "func f() {\n\ta()\n\tb()\n}\n",
         "func g() {\n\ta()\n\tb()\n}\n"),
        ("python", "if $A: $$$B", "if $A:\n  c\n  $$$B", "if a:  # why\n  b\n", "if a:\n  c\n  # why\n  b\n"),
        ("javascript", "f($A)", "g($A);", "f(1);\n", "g(1);\n"),
        ("javascript", "debug($A)", "", "a;\n  debug(1);\nb;\n", "a;\nb;\n"),
        ("javascript", "function $F() { $$$B }", "function $FAsync() { $$$B }", "async function f() {\n  a;\n}\n",
         "async function fAsync() {\n  a;\n}\n"),
        ("go", "f($$$A)", "g(ctx, $$$A)", "func m() {\n\tf(\n\t\ta,\n\t)\n}\n",
         "func m() {\n\tg(ctx,\n\t\ta,\n\t)\n}\n"),
        ("rust", "f($A)", "g($A)", 'fn m() { assert_eq!(f("é"), f(f(1))); }\n',
         'fn m() { assert_eq!(g("é"), g(g(1))); }\n'),
    ],
)  # fmt: skip
def test_layout(language, pattern, replacement, old, new, newline):
    assert rewritten(language, pattern, replacement, old.replace("\n", newline)).text == new.replace("\n", newline)


def test_a_long_chain_needs_no_recursion():
    done = rewritten("javascript", "$A.a()", "$A.b()", "x" + ".a()" * 1100)
    assert done[:2] == ("x" + ".b()" * 1100, 1100)


def test_what_a_match_had_beyond_the_pattern_is_reported():
    assert rewritten("python", "f($A)", "g($A)", "f(1)\nf(  # why\n  2)\n").lossy_lines == [2]


@pytest.mark.parametrize("replacement", ["g($B)", "g($$$REST)", "g($$$)", "g($AB)", "g($_)"])
def test_an_unknown_metavariable_is_an_error(replacement):
    with pytest.raises(ValueError, match="It captures: A"):
        rewriting.parse_template(replacement, ["A"])
