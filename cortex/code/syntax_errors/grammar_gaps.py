"""Valid code that tree-sitter's grammars reject, and what to write in its place so that the rest can be judged.

A rewritten text is only ever parsed, so it need not mean the same. To cover a new form, add a row here and a sample to
the tests.
"""

import re
from collections.abc import Iterator
from functools import partial

_DIALECTS = {
    "javascript": r"@(no)?flow\b|^\s*(export )?(default )?(declare|opaque|import typeof|(component|hook) \w+[(<])"
    r"|^\s*(export |import )?type [\w{].*(=|from )|\{\||[\w)]\??: \?[\w({]|^\s*[+-]\w+\??: |<\*>",
    "rust": r"#!\[feature\(|#\[(un)?stable\(|#\[rustc_|^\s*(pub\S* )?macro \w|\bsuper let\b"
    r"|\b(impl(<.*>)? const|const (impl|trait))\b|\[const\]|~const\b|\bconst \|",
}
_STRING = r"""(?:"[^"\n]*"|'[^'\n]*')"""
_GAP = r"(?:\s|//.*\n|/\*(?:[^*]|\*(?!/))*+\*/)*+"
_MEMBER = r"(?:^|[{;])[ \t]*"
_TYPE_KEYWORD = r"(?:any|number|boolean|string|symbol|object|unknown|never|bigint|undefined)"

_SCRIPT = [
    (rf"(\bfrom\s*{_STRING})\s*(?:with|assert)\s*\{{[^{{}}]*\}}", r"\1"),  # import attributes
    (r"\bimport(?: (?:defer(?= \*)|source(?= \w+ from))|\.(?:defer|source)\b)", "import"),
    (r"^([ \t]*)export (?!type\b)(?=\w+(?:, *[{*].*)? from )(?:default\b)?", r"\1import _"),
    (r"\baccessor[ \t]+(?=[\w#$\[])", ""),
    (r"\b(?:await )?using(?=[ \t]+[\w$]+\s*(?:[=:]|of\b))", "const"),
    (r"\b(?:using|abstract)(?=\s*[=:?.,;)])", "name"),
    (r"^([ \t]*\})(?=\n\s*[\[(`])", r"\1;"),  # a semicolon is implied after an arrow function's body
    (r"\\[ux1-9](?![0-9a-fA-F]{2}|\{)(?=[^`\"']*`)", ""),  # a tagged template may hold any escape
    (r"^([ \t]*)(?=(?:in|instanceof)\??(?::|$))", r"\1_"),
    (r"(?<=[\w \t>;}\"])&(?![&=]|#?\w+;)(?=[^<>{}\n]*(?:</?\w|\"|\{|$))", "+"),  # in the text of JSX
]
_TYPESCRIPT = [
    *_SCRIPT,
    (r"((?:[<,]|^|\*/)\s*(?:const )?)(?:in out|in|out) (?=[\w$]+\s*(?:[,>=]|extends\b|$))", r"\1"),  # variance
    (rf"(?<!await )\bimport\(\s*{_STRING}\s*(?:,\s*\{{[^()]*\}}\s*)?\)", "_"),  # in a type
    (r"\bexport type(?= \*)", "export"),
    (r"\b(?:export )?import type(?= \w+ =)", "import"),
    (r"\bexport (?:default|=)\s+((?:async )?function)\b\s*\w*(?=[(<])", r"\1 _"),  # a signature without a body
    (r"\boverride (?=[\w#$\[])", ""),
    (rf"({_MEMBER})global(?= \{{)", r"\1namespace _"),
    (r"(@[\w.]+)!", r"\1"),
    (r"(?<=[\w)])<(?:[^<>`]|=>|<(?:[^<>`]|<[^<>`]*>)*>)*>(?=`)", ""),  # type arguments of a tagged template
    # A generic call signature on the line after a member that has no semicolon.
    (rf"([\w>\])}}\"'])(?<!=>)(?=[ \t]*(?://.*)?\n{_GAP}<[\w\s,]+?(?:>\(|\bextends\b|= ))", r"\1;"),
    (r"\\[\\`$]", ""),  # in a template literal type
    (rf"([(\[,]\s*(?:\.\.\.)?){_TYPE_KEYWORD}(?=\??:|\) =>)", r"\1name"),
    (r"(?<=[\w$])<(?=<\w)", "< "),
    (r"\btypeof undefined\b", "undefined"),
]
_GAPS = {
    "javascript": _SCRIPT,
    "typescript": _TYPESCRIPT,
    "tsx": _TYPESCRIPT,
    "go": [
        (r"\b(?:new|make)(?=\((?![^\n]*(?:\[\]|map\[|chan\b)))", "call"),  # `new` takes an expression too
        (r"\bnew(?=\()", "call"),
        (
            r"^(func \([^()]*\) \w+|[ \t]+\w+)\[\w+(?:, \w+)* (?:[^][\n]|\[[^][\n]*\])+\](?=\()",
            r"\1",
        ),  # generic methods
        (r"\b((?:var|const|type) \((?:[^()\n]|\([^()\n]*\))*[^();\s]\s*)\)", r"\1;)"),
    ],
    "rust": [
        (r"\b(?:safe (?=fn\b|static\b)|unsafe (?=static\b))", ""),
        (
            r"(?<!\$)#\[(?:[^][\"]|\"(?:[^\"\\]|\\.)*\"|\[[^][]*\])*\]",
            "",
        ),  # attributes, which may stand nearly anywhere
        (r"\b(?:try|str|bool|char|[iuf](?:8|16|32|64|128|size))!(?!=)", "name!"),
        (r"\b[iuf](?:8|16|32|64|128)(?= \{\s+\w+:)", "T"),  # a struct may have such a name
        (r"(?<=[<,]) ?-(?=\d)", ""),  # a negative constant as a generic argument
        (r"\bdyn '\w+ \+", "dyn"),
        (r"(?<![\w)>])\(\)(?=:)", "T"),
        (r"&(mut )?_(?=[,)])", r"&\1T"),
        (r", \.\.(?= \} =[^>=])", ""),
        (r"\b(struct \w+(?:<[^;{(]*>)?)(?=\s+where\b[^{;]*;)", r"\1()"),
        (r"\A(#!.*\n)?\s*---.*\n[\s\S]*?^---$", ""),  # a script's manifest
        (r"~|\$(?![\w(])", ""),  # tokens that only macros take
    ],
    "java": [
        (r"\bimport module(?= [\w.]+;)", "import"),
        (r"\b(?:super|this)(?=\()", "call"),  # statements may precede a constructor's call
        (r"\b(case|instanceof) final\b", r"\1"),
        (r"(\bcase |\binstanceof |[(,]\s*)(?<!new )(?:\w+\.)+(?=[A-Z]\w*(?:<[^()\n]*>)?\()", r"\1"),  # record patterns
        (r"\bcase (?:[\w.<>?]+(?: _|\([^;{}:\n]*?\)),\s*)+", "case "),  # several patterns in one label
        (r"@\w+\s*(?=\.\.\.)", ""),
        (r"\{\s*,\s*\}", "{}"),
        (r"(?<=\w);;+$", ";"),
    ],
}


def is_dialect(text: str, language: str) -> bool:
    """Whether the text is Flow or unstable Rust."""
    return language in _DIALECTS and re.search(_DIALECTS[language], text, re.MULTILINE) is not None


def rewritings(text: str, grammar: str) -> Iterator[str]:
    """The text in older syntax, with every line at its number.

    A pattern may also match where it should not. So after the text with all of them applied come those without each.
    """
    gaps = [gap for gap in _GAPS[grammar] if re.search(gap[0], text, re.MULTILINE)]
    for left_out in (None, *gaps):
        rewritten = text
        for gap in gaps:
            if gap is not left_out:
                rewritten = re.sub(gap[0], partial(_replacement, gap[1]), rewritten, flags=re.MULTILINE)
        yield rewritten


def _replacement(template: str, found: re.Match[str]) -> str:
    new = found.expand(template)
    return new + "\n" * (found[0].count("\n") - new.count("\n"))
