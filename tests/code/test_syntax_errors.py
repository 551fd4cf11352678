"""Which texts have a new syntax error, and at which line."""

import warnings

import pytest

from cortex.code.languages import BY_EXTENSION
from cortex.code.syntax_errors.compare import new_error
from cortex.code.syntax_errors.screen import DATA_FORMATS, changed_part, is_plainly_valid
from cortex.session.turn import CHECKED_SUFFIXES

VALID = {
    "a.py": [
        "",
        "type X[T: (int, str) = int, *Ts, **P = [int]] = list[T]\nclass A[T,\n  U](B):\n    def f[V](self): pass\n",
        """x = f"{d["a"]!r:>{w}} {'\\n'.join(a)} {f"{f"{1}"}"} {a=} {{}} {x:'^10} {x:#x}"\n""",
        """x = f"{\n a # it's\n}"\ny = t"{a}" rt'\\{a}'\n""",
        "try: pass\nexcept A, B: pass\ntry: pass\nexcept* A, b.C: pass\n",
        "lazy import a\nawait main()\n",
        "import {{ cookiecutter.name }}\n",
    ],
    "a.js": [
        "#!/usr/bin/env node\nreturn 1",
        "await a; class B { [await c]() {} async *d() { await e } } function f() { await (g), h([1,, 2], ',,') }",
        "try {} finally {} const a = <b.c><></></b.c >;",
        'import a from "a" with { type: "json" };\nexport * from "b" with { type: "json" };',
        'import defer * as ns from "a";\nexport v from "a";\n{ await using b = g(); }',
        "@d class A { static accessor #y = 2; @a.b(1) m() {} }",
        """const a = <a href="x?a=1&b=2">AT&T & co, don't :) http://a.b {/* c */}</a>;""",
        "function f(a: string, b?: number): Array<string> { return a; }",
        "// @flow\ntype A = {| +a: ?string |};\nconst b = <b>1) it's {(c: any)}</b>;",
        "const f = () => {\n}\n[1].forEach(f)\nString.raw`\\u`",
    ],
    "a.ts": [
        "function f(...a: (typeof undefined | null)[]) {}",
        "interface A<in out T, out U = never> {\n  <B>(b: B): 1\n  <C>(c: C): 2\n  in: 1\n}",
        'export type * as ns from "a";\ntype A = import("a").B<1>[];\nexport import type B = require("b");',
        "abstract class A { override accessor z: number; protected abstract override readonly b: 1 }",
        "function f<const T>(x: T) { for (using c of d) {} return { a: 1 } satisfies B }",
        "export default function (): { a: 1 };\ntype T = [symbol: string];",
        "const b = styled.div<{ a: 1 }>`x`;\ntype M = `a \\`${B}\\``",
        '<?xml version="1.0"?>\n<TS></TS>',
    ],
    "a.tsx": ["const f = <T,>(a: T) => <A<T> b={a}>R&D</A>;"],
    "a.go": [
        "package a\nfunc f(\n)\nvar b = g(func() {\n}, []int{\n1, // c\n}, `\n`)\n",
        "package a\nconst a = 1",
        "package a\nvar ( p = new(1 + 2) )\nfunc (r R) M[U any](u U) {}\n",
    ],
    "a.rs": [
        "const A: u128 = u128 { hi: 0 };",
        'unsafe extern "C" { pub safe fn a(); pub unsafe static D: u8; }',
        "fn f<'a>() -> impl Sized + use<'a> { let S { #[cfg(a)] b, .. } = c; if let A = b && c { &raw mut b } }",
        "macro_rules! a { ($b:ident ~ $) => {} }\nfn f() { try!(str![1]); let a: A<-1>; }\nstruct B where u8: C;",
        "#![feature(decl_macro)]\npub macro m($e:expr) { '}' /* /* ) */ ) */ }",
    ],
    "A.java": [
        "import module java.base;\nvoid main() {}",
        "class A extends B { A(int a) { int b = 1; super(a); } }",
        "class A { int f() { return switch (o) { case A _, B _ -> 2; case a.B(var d) when d > 0 -> 3; }; } }",
    ],
    "a.c": [
        "API int WINAPI f(void) NOTHROW;\nDECLARE(a)\n"
        "int g(a, b)\nint a;\n{\n  each(a, b)\n    h(a);\n  UNUSED(b)\n}\n",
        "void f(void) {\n#ifdef A\n  if (a) {\n#else\n  if (b) {\n#endif\n    CHECK(a, +, b);\n  }\n}\n",
        "#define BEGIN {\nvoid f(void) BEGIN\n  g();\n}\n#if 0\nit's ( prose\n#endif\n",
        'X Y Z w;\nstatic T t[] = {\n  {\n    .a = 1\n  },\n};\nconst char *s = "a"\n  "b" SUFFIX;\n',
    ],
    "a.h": [
        "X Y Z w;\nvoid f() {\n  std::vector<A>::iterator\n  it = b.begin();\n}\n",
        "X Y Z w;\nstruct A {\n  A(B b)\n    : C<B>{{std::move(b)},\n      d}\n  {}\n};\n",
        '#ifdef __cplusplus\nextern "C" {\n#endif\nAPI void f(IN int a);\n#ifdef __cplusplus\n}\n#endif\n',
        'X Y Z w;\nstruct A { using B::operator=; };\nenum : int { a = 1\'000\n};\nauto s = R"x()")x";\n',
        "X Y Z w;\nstruct A {\n  B f() &&;\n  static inline\n  void g();\n  using P = B*;\n};\n",
        "@interface A : B\n- (void)f:(int)a;\n@end\n",
    ],
    "a.json": ["", " \n", "\ufeff{}", '{"a": 1}\n{"a": 2}\n', '{"a": NaN}', "[" * 50_000 + "]" * 50_000],
    **{
        name: ['// a\n{"a": [1,], /* b */ "c": "//",}']
        for name in ("tsconfig.json", "x/tsconfig.app.json", "a.jsonc", ".vscode/settings.json", ".eslintrc.json")
    },
    "a.yaml": [
        "[" * 50_000 + "]" * 50_000,
        "a: !Ref b\n---\nc: &x.y [a:b, http://x?y=1]\nd:\t*x.y\n",
        "{{- if .Values.a }}\na: {{ .b | quote }}\n{{- end }}\n",
        "a: {{ b }}-c\nd: @project.version@\n",
        "{% for a in b %}\n- {{ a }}\n{% endfor %}\n",
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(99)),
    ],
    "a.toml": ['a = {\n  b = 1, # c\n}\nc = "\\e\\x41"\nd = 07:32\n'],
}

BROKEN = [
    ("a.py", "def f():\n    a = 1\n      b = 2\n", 3),
    ("a.py", "a = f(1,\nb = 2\n", 1),
    ("a.py", "def f():\n    pass\nreturn 1\n", 3),
    ("a.py", 'type X = int\na = f"{b["c"]}"\nif a\n    pass\n', 3),
    ("a.py", 'a = 1\nb = f"{a +}"\n', 2),
    ("a.py", 'a = 1\nb = f"{a"\n', 2),
    ("a.py", "a = 1\ndef f[T U](): pass\n", 2),
    ("a.py", "try: pass\nexcept A, B as c: pass\n", 2),
    ("a.js", "function f() {\n  if (a) {\n    b();\n\n  c();\n}\n\nfunction g() {\n}\n", 2),
    ("a.js", "a();\nconst b = 'c;\nd();\n", 2),
    ("a.js", "a();\nconst b = ;\n", 2),
    ("a.js", "a();\ntry { b() }\nc();\n", 2),
    ("a.js", "a();\nb(1, /* c */ 2,, 3);\n", 2),
    ("a.ts", "async function f() {\n  a.map((b) => await g(b));\n}\n", 2),
    ("a.tsx", "const a = <div>\n</span>;\n", 2),
    ("a.go", "package a\nvar b = []int{\n\t1,\n\t2 // c\n}\n", 4),
    ("a.go", "package a\nfunc f()\n{\n}\n", 3),
    ("a.go", "package a\nb := 1\n", 2),
    ("a.c", "int a;\n#ifdef B\nint c;\n", 2),
    ("a.cpp", "void f() {\n  out << a << ;\n}\n", 2),
    ("a.cpp", 'int f() {\n  std::cout << "a"\n  return 0;\n}\n', 2),
    ("a.js", "// @flow\nfunction f(a: ?string) {\n  g(a;\n}\n", 3),
    ("a.jsx", "const a = 1;\nconst b = <p>it's {a + }</p>;\n", 2),
    ("a.ts", "interface A<in T> {}\nconst a: = 1;\n", 2),
    ("a.tsx", "const a = 1;\nconst b = f(<p>{a}</p>;\n", 2),
    ("a.go", "package a\n\nconst a =\n\nfunc f() {}\n", 3),
    ("a.rs", "fn f() {\n    let a = 1\n    // b\n    let b = 2;\n}\n", 2),
    ("a.rs", 'fn f() {\n    g("a);\n    g("b");\n}\n', 2),
    ("A.java", "class A {\n  int a = 1\n  int b;\n}\n", 2),
    ("a.c", "int f(void) {\n  int a = 1\n  return a;\n}\n", 2),
    ("a.c", "int f(void) {\n  return 0\n}\n", 2),
    ("a.c", "int f(void) { return 0 }\n", 1),
    ("a.c", 'void f(void) {\n  puts("a")\n  puts("b");\n}\n', 2),
    ("a.c", 'void f(void) {\n  puts("a);\n}\n', 2),
    ("a.c", "void f(void) {\n#ifdef A\n  a();\n#else\n  b(;\n#endif\n}\n", 5),
    ("a.c", "int f(int a) {\n  return a + ;\n}\n", 2),
    ("a.c", "int f(int a) {\n  return a * ;\n}\n", 2),
    ("a.c", "int f(int a) {\n  if a > 1 {\n  }\n}\n", 2),
    ("a.c", "int a;\nint f( {\n  return 1;\n}\n", 2),
    ("a.cpp", "class A {\n  int a;\n}\n\nint main() {}\n", 3),
    ("a.cpp", "int main() {\n  std::cout << 1 << std::endl\n  return 0;\n}\n", 2),
    ("a.h", "#ifndef A\n#define A\nstruct a {\n  int b;\n\n#endif\n", 3),
    ("package.json", '{\n  "a": 1,\n}\n', 2),
    ("package.json", '{\n  // a\n  "a": 1\n}\n', 2),
    ("a.json", '{\n  "a": {\n    "b": 1,\n  "c": 2\n}\n', 2),
    ("a.json", "{\n  'a': 1\n}\n", 2),
    ("a.json", '{\n  "a": True\n}\n', 2),
    ("a.jsonl", '{"a": 1}\n{"a" 2}\n', 2),
    ("tsconfig.json", '{\n  // a\n  "a": 1\n  "b": 2,\n}\n', 3),
    ("a.yaml", "a: 1\nb: c: d\n", 2),
    ("a.yaml", "a:\n\tb: 1\n", 2),
    ("a.yaml", 'a: 1\nb: "c\nd: 2\n', 2),
    ("a.yaml", "a: 1\nb: *c\n", 2),
    ("a.yml", "run: |\n  {{ a }}\nb: ${{ c }}\nd: [1, 2\ne: 3\n", 4),
    ("a.toml", "a = 1\na = 2\n", 2),
    ("a.toml", "a = {\n  b = 1,\n}\nc = \n", 4),
]

# A valid line, a broken one, another broken one, and what goes around them.
LINES = {
    "a.py": ("v{} = 1", "a = = 1", "if b", "{}"),
    "a.js": ("let v{} = 1;", "let a = ;", "b(1 2);", "{}"),
    "a.c": ("int v{} = 1;", "int a = ;", "int b = 1 + ;", "{}"),
    "a.json": ('"v{}": 1,', '"a" 1,', '"b": ,', '{{\n{}\n"z": 1}}'),
    "a.yaml": ("v{}: 1", "a: b: c", "d: @", "{}"),
    "a.toml": ("v{} = 1", "a = = 1", "b", "{}"),
}
CLASSES = {
    "a.py": "class A:\n    a = 1\n"
    + "".join(f"\n    def f{n}(self):\n        return g({n}, 'a')\n" for n in range(40)),
    "a.js": "class A {\n" + "".join(f"\n  f{n}() {{\n    return g({n}, 'a');\n  }}\n" for n in range(40)) + "}\n",
}


def line_of(path, new, old=None):
    """As in a turn: the quick look, then the full one."""
    if is_plainly_valid(path, new, old or ""):
        return None
    error = new_error(path, new.encode(), [] if old is None else [(path, old.encode())])
    return error and error[0]


@pytest.mark.parametrize("path", VALID)
def test_nothing_valid_is_called_an_error(path):
    assert [text for text in VALID[path] if line_of(path, text)] == []


@pytest.mark.parametrize(("path", "text", "line"), BROKEN)
def test_a_slip_is_found_at_its_line(path, text, line):
    assert line_of(path, text) == line


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_the_form_of_a_file_does_not_matter(encoding, line_end):
    for path, text in {"a.py": "a = 'é'\nb = 1", "a.js": "a = 'é'\nb = 1", "a.json": '["é",\n1]'}.items():
        valid = text.replace("\n", line_end)
        assert new_error(path, valid.encode(encoding), []) is None
        assert new_error(path, valid.replace("1", "1 2").encode(encoding), [])[0] == 2


@pytest.mark.parametrize("path", LINES)
def test_only_a_new_error_counts(path):
    valid, broken, other, frame = LINES[path]
    a, b, c = ([valid.format(n) for n in range(start, start + 4)] for start in (0, 4, 8))

    def source(old, new):
        error = new_error(path, frame.format("\n".join(new)).encode(), [(path, frame.format("\n".join(old)).encode())])
        return error and error[2]

    assert source([*a, broken, *b], [*c, *a, broken, *b]) is None
    assert source([*a, broken, *b], [*a, broken, *c, *b]) is None
    assert source([*a, broken, *b, other, *c], [*a, *b, other, *c]) is None
    assert source([*a, broken, *b, *c], [*a, broken, *b, other, *c]) == other
    assert source([*a, *b, broken, *c], [*a, other, *b, broken, *c]) == other
    assert source([*a, broken, *b, *c], [*a, *b, other, *c]) == other


def test_an_edit_to_a_broken_line_does_not_make_its_error_new():
    assert line_of("a.py", "def g(:\n    pass\n", "def f(:\n    pass\n") is None


def test_a_semicolon_that_an_edit_removed_is_missed():
    old = "class A {\n  Index first;\n  Index second;\n};\n"
    assert line_of("a.h", old.replace("first;", "first"), old) == 2
    old = "namespace a {\nint b;\n};\nREGISTER(b);\n"
    assert line_of("a.h", "namespace a {\nint b;\n}\nREGISTER(b)\n", old) is None


def test_an_error_that_is_noticed_late_is_placed_at_the_edit():
    old = 'a: "b"\nc: 1\nd: 2\ne: "f"\n'
    assert line_of("a.yaml", old.replace('b"', "b"), old) == 1


@pytest.mark.parametrize("path", CLASSES)
def test_parsing_only_what_changed_misses_nothing(path):
    old = CLASSES[path]
    assert len(changed_part(old.replace("g(20", "h(20"), old)) < len(old) / 5
    start = old.index("f20")
    edits = [old[:at] + added + old[at + 1 :] for at in range(start - 9, start + 36) for added in ("", "}")]
    verdicts = [(bool(line_of(path, new, old)), bool(line_of(path, new))) for new in edits]
    assert set(verdicts) == {(True, True), (False, False)}


def test_python_warns_of_nothing():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert is_plainly_valid("a.py", "a = '\\d'\nb = a is 1\n", "")
    assert caught == []


def test_the_host_compiles_nothing_that_could_be_slow():
    assert not is_plainly_valid("a.py", "a = " + "(" * 40 + ")" * 40, "")
    assert not is_plainly_valid("a.py", "a = 1\n" * 10_000, "")


def test_a_turn_knows_every_suffix():
    assert set(CHECKED_SUFFIXES) == {*BY_EXTENSION, *DATA_FORMATS}
