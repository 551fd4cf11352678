"""Finding definitions in source text, picking one by name, and replacing it."""

import re
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cortex.code import replacement
from cortex.code.definitions import Name, candidates, joined, nearest
from cortex.code.languages import outline_language
from cortex.code.outline import definitions
from cortex.code.outline.strings import verbatim_spans
from outline_samples import SAMPLES


def rows(text, language):
    return [f"{one.name} {one.kind} {one.line}-{one.end_line}" for one in definitions(text, language)]


def find(text, language, name):
    return [one for _, one in candidates(Name.parse(name), {"": definitions(text, language)})]


def source(text, definition):
    return text[slice(*replacement.extent(text, definition))]


def replaced(text, language, name, content):
    (definition,) = find(text, language, name)
    return replacement.replace(text, definition, content, verbatim_spans(content, language), language)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("language", SAMPLES)
def test_definitions(language, end):
    text, expected = SAMPLES[language]
    text = text.replace("\n", end)
    assert rows(text, language) == re.split(r",\s+", expected)
    for one in definitions(text, language):
        assert one.start <= one.header_start <= one.name_start < one.name_end <= one.end
        assert text.count(end, 0, one.start) + 1 == one.line
        if "operator" not in one.name and one.name != "Cart.Adds":
            assert one.name.endswith(text[one.name_start : one.name_end].strip('"').replace("::", "."))


@pytest.mark.parametrize(
    ("language", "name", "signature"),
    [
        ("python", "Cart", "class Cart(Base)"),
        ("python", "größe", "async def größe(self, exact: bool) -> int"),
        ("python", "size@17", "def size(self)"),
        ("javascript", "add", "export const add = async (a, b) =>"),
        ("typescript", "Cart", "export abstract class Cart<T>"),
        ("go", "(*Cart).Total", "func (c *Cart[T]) Total() int"),
        ("rust", "Cart::fmt", "fn fmt(&self) -> char"),
        ("rust", "Cart", "pub struct Cart<'a>"),
        ("java", "Cart#total@11", "public <T> int total(T tax)"),
        ("java", "Item", "record Item(int price)"),
        ("c", "split", "SHOP_EXPORT char ** split(const char *text)"),
        ("cpp", "Cart<T>::total", "template <typename T> int Cart<T>::total() const"),
        ("cpp", "operator ==", "friend bool operator ==(Cart a, Cart b)"),
        ("javascript", "Shop.prototype.open()", "Shop.prototype.open = function ()"),
        ("javascript", "exports.parse", "exports.parse = function (text)"),
        ("javascript", "Cart.#count", "static #count = 0"),
    ],
)
def test_a_name_as_its_language_writes_it_finds_the_signature(language, name, signature):
    assert [one.signature for one in find(SAMPLES[language][0], language, name)] == [signature]


def test_a_whole_name_wins_over_a_suffix_only_within_a_file():
    both = definitions("def total(): pass\nclass Cart:\n    def total(self): pass\n", "python")
    assert [one.name for _, one in candidates(Name("total"), {"a": both})] == ["total"]
    assert [file for file, _ in candidates(Name("total"), {"a": both[:1], "b": both[1:]})] == ["a", "b"]
    assert not candidates(Name("otal"), {"a": both})


def test_only_neighbouring_overloads_and_accessors_are_taken_together():
    def together(text, language, name):
        found = joined(find(text, language, name), text, language)
        return found and (found.line, found.end_line)

    assert together(SAMPLES["python"][0], "python", "size") == (16, 25)
    assert together(SAMPLES["typescript"][0], "typescript", "parse") == (8, 11)
    assert together(SAMPLES["java"][0], "java", "total") is None
    assert together("if a:\n    def f(): pass\nelse:\n    def f(): pass\n", "python", "f") is None


def test_nearest_names():
    names = ["Cart.total", "Cart.subtotal", "Shop.total", "open"]
    assert nearest(Name("Cart.totl"), names)[0] == "Cart.total"
    assert nearest(Name("zzz"), names) == []


def test_a_script_is_known_by_its_first_line():
    assert outline_language("bin/tool", "#!/usr/bin/env python3\n") == "python"
    assert outline_language("a.b/README", "python\n") is None


@pytest.mark.parametrize("broken", ["return f(1", "x = [1,", "return )", "if x", 'return "a', "f(1]"])
def test_an_error_in_python_stays_in_its_function(broken):
    text = f"class A:\n    def a(self):\n        {broken}\n\n    @cache\n    def b(self):\n        pass\n\ndef c(): 1\n"
    assert rows(text, "python") == ["A class 1-7", "A.a method 2-3", "A.b method 5-7", "c function 9-9"]


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("python", "def a(x,\n      y:\n    one()\n    two()\n\ndef b():\n    pass\n"),
        ("python", "def a():\n<<<<<<< ours\n    one()\n    two()\n>>>>>>> theirs\ndef b():\n    pass\n"),
        ("javascript", "function a() {\n  if (x) {\n    one('}');\n}\n\nfunction b() {\n}\n"),
        ("javascript", "function a() {\n  one();\n  two();\n  three();\n\nfunction b() {\n}\n"),
        ("typescript", "function a(x: number {\n  one();\n  two();\n}\n\nfunction b() {\n}\n"),
        ("go", "func a() {\n\tif x {\n\treturn\n}\n\nfunc b() {\n}\n"),
        ("rust", "fn a() {\n    one(;\n    }\n}\n\nfn b() {\n}\n"),
        ("c", "int a()\n{\n  if (x) {\n}\n\nint b() {\n}\n"),
    ],
)
def test_an_unmatched_bracket_does_not_take_in_the_next_definition(language, text):
    assert rows(text, language) == ["a function 1-4", "b function 6-7"]


def test_an_error_leaves_a_class_with_a_long_header_whole():
    text = "class A\n        extends B {\n    void a() {\n        f(;\n    }\n    void b() {}\n}\n"
    assert rows(text, "java") == ["A class 1-7", "A.a method 3-5", "A.b method 6-6"]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("language", SAMPLES)
def test_source_goes_back_unchanged_however_it_is_indented(language, end):
    text = SAMPLES[language][0].replace("\n", end)
    for one in definitions(text, language):
        old = source(text, one).replace("\r\n", "\n")
        forms = [old, old.strip(), f"\n{old}\n\n"]
        if not verbatim_spans(old, language):
            forms += [textwrap.dedent(old), textwrap.indent(old, "\t" if language == "go" else "    ")]
        for content in forms:
            assert replacement.replace(text, one, content, verbatim_spans(content, language), language) == text


@settings(max_examples=150, deadline=None, database=None)
@given(st.sampled_from(sorted(SAMPLES)), st.data())
def test_writing_what_was_read_changes_nothing_in_damaged_source(language, data):
    text = SAMPLES[language][0]
    for _ in range(3):
        at = data.draw(st.integers(0, len(text)))
        text = text[:at] + data.draw(st.text("(){}\"'\n\r\t\f é😀\u2028#", max_size=2)) + text[at + 1 :]
    for one in definitions(text, language):
        old = source(text, one)
        assert text[one.start : one.end] in old
        assert replacement.replace(text, one, old, verbatim_spans(old, language), language) == text


def test_a_docstring_moves_with_its_code_and_other_strings_do_not():
    content = 'def f(self):\n    """A.\n\n    B.\n    """\n    return """x\n  y\n"""'
    assert replaced("class A:\n    def f(self): pass\n", "python", "f", content) == (
        'class A:\n    def f(self):\n        """A.\n\n        B.\n        """\n        return """x\n  y\n"""\n'
    )
    assert replaced("class A {\n  f() {}\n}\n", "javascript", "f", "async f() {\n  return `a\nb`;\n}") == (
        "class A {\n  async f() {\n    return `a\nb`;\n  }\n}\n"
    )


@pytest.mark.parametrize(
    ("language", "text", "content", "expected"),
    [
        (
            "python",
            "class A:\n\tdef f():\n\t\tpass",
            "def f():\n    if a:\n        b\n",
            "class A:\n\tdef f():\n\t\tif a:\n\t\t\tb",
        ),
        ("python", "class A:\n    def f():\n        a\n", "def f():\n\tb", "class A:\n    def f():\n        b\n"),
        (
            "python",
            "class A:\n  def f():\n    a\n",
            "def f():\n    b\ndef g():\n    c",
            "class A:\n  def f():\n      b\n  def g():\n      c\n",
        ),
        ("python", "def f():\r\n    a\r\n", "def f():\n    b\n", "def f():\r\n    b\r\n"),
        (
            "javascript",
            "x = {\n  f() {},\n  g() {},\n};\n",
            "f() {\n  b;\n},\n",
            "x = {\n  f() {\n    b;\n  },\n  g() {},\n};\n",
        ),
        ("javascript", "x = {\n  f() {},\n  g() {},\n};\n", "", "x = {\n  g() {},\n};\n"),
        (
            "cpp",
            "struct A {\n  int f() {}\n};\n",
            "int f() {\n#if X\n  a;\n#endif\n}",
            "struct A {\n  int f() {\n#if X\n    a;\n#endif\n  }\n};\n",
        ),
        ("python", "a = 1\n\n\ndef f():\n    pass\n\n\nb = 2\n", "", "a = 1\n\n\nb = 2\n"),
        ("python", "a = 1\n\n\ndef f():\n    pass\n", "", "a = 1\n"),
    ],
)
def test_content_takes_the_form_of_the_file(language, text, content, expected):
    assert replaced(text, language, "f", content) == expected
