"""Syntax errors in JSON, YAML and TOML. No value is built from YAML, so its tags and aliases cost nothing."""

import os
import re
from collections.abc import Callable, Iterator

from cortex.code.syntax_errors.screen import Problem
from cortex.code.syntax_errors.tokens import bracket_problems, tokenize
from cortex_prompts import render

_MAX_DEPTH = 200  # what is nested deeper is not checked, since the parsers slow down
# The files whose readers allow comments and trailing commas.
_JSONC = re.compile(
    r"(^|/)(\.(vscode|devcontainer|zed|cursor|theia|vim|gemini)/.*|\.[^/]*|[^/]*\.jsonc"
    r"|[^/]*([tj]sconfig|devcontainer|language-configuration|color-theme|icon-theme|eslintrc|babelrc)[^/]*"
    r"|[tj]sconfigs?/[^/]*|typescript-config/[^/]*|(snippets|config/rush)/[^/]*|User/settings\.json"
    r"|(deno|biome|turbo|nx|project|angular|rush|tslint|typedoc|tsdoc|api-extractor|api-documenter|cspell|renovate"
    r"|wrangler|dprint|opencode|pyrightconfig|jscpd|keybindings|coc-settings|launch|tasks|appsettings|launchSettings"
    r"|global|babel\.config|oxlintrc)([.-][^/]*)?\.json)$",
    re.IGNORECASE,
)
_STRICT_JSON = frozenset(("package.json", "package-lock.json", "composer.json", ".mcp.json"))
_JSON_TOKEN = re.compile(
    r'(?P<string>"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+")'
    r"|(?P<value>(?:-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?|true|false|null)(?![\w.]))"
    r"|(?P<mark>[][{}:,])|(?P<comment>//.*|/\*[\s\S]*?\*/)"
    r"""|(?P<bad_string>"(?:[^"\\\n]|\\.)*+"?)|(?P<other>'[^'\n]*'|[^][{}:," \t\n]+)"""
)
_INLINE_TAG = re.compile(r"\$?\{\{.*?\}\}+|<%.*?%>|\$\{[^}\n]*\}|@[\w.-]+@|%[\w.()]+%")
_BLOCK_SCALAR = re.compile(
    r"^([ -]*)(?:[^\n#]*\s)?[|>][-+0-9]*[ \t]*(?:#.*)?\n(?:\1[ \t].*\n?|[ \t]*\n)*", re.MULTILINE
)
_SEPARATING_TABS = re.compile(r"(?<=\S)[ \t]*\t|^[ \t]+(?=#|$)", re.MULTILINE)  # valid, but the parsers reject some
_TAG_LINE = re.compile(r"^[ \t]*(\{\{|\{#|<%|#(if|foreach)\()|^[^#\n\"']*(\{%|\{\{-|-\}\})", re.MULTILINE)
_TOML_PLACE = re.compile(r" \(at (?:line (\d+), column \d+|end of document)\)| at line (\d+) col \d+")


def json_problems(path: str, text: str) -> Iterator[Problem]:
    """The standard parser stops at the first error, and knows no comments. This goes on as if the error were fixed."""
    name = os.path.basename(path)
    is_strict = name in _STRICT_JSON
    is_jsonc = not is_strict and _JSONC.search(path) is not None
    opened: list[tuple[str, int]] = []  # the closing bracket, and the line of the opening one
    wanted, previous = "value", ""  # or "key", ":" or ","
    line = previous_line = 1
    position = 0
    for token in _JSON_TOKEN.finditer(text):
        line, position = line + text.count("\n", position, token.start()), token.start()
        kind, word = token.lastgroup, token[0]
        closer = opened[-1][0] if opened else ""
        if kind == "comment":
            if not is_jsonc:
                yield Problem(line, render("syntax.json_comment"))
            continue
        if word in ("]", "}"):
            if word != closer:
                yield Problem(line, render("syntax.unexpected", token=word), opened[-1][1] if opened else 1)
            elif previous == "," and not is_jsonc:
                yield Problem(previous_line, render("syntax.trailing_comma"), line)
            elif wanted != "," and previous not in ("[", "{", ","):
                yield Problem(previous_line, render("syntax.missing_value"), line)
            del opened[-1:]
            wanted = ","
        elif word in (",", ":"):
            if word != wanted or not opened:
                yield Problem(line, render("syntax.unexpected", token=word), previous_line)
            wanted = "key" if word == "," and closer == "}" else "value"
        else:
            # Values that each begin a line are JSON Lines, which is often saved as `.json`.
            if wanted == "," and not opened and (is_strict or line == previous_line or text[position - 1] != "\n"):
                yield Problem(line, render("syntax.after_end"), previous_line)
            elif wanted == ":" or (wanted == "," and opened):
                yield Problem(previous_line, render("syntax.missing", token=wanted), line)
            is_key = closer == "}" and wanted in ("key", ",")
            if kind == "bad_string":
                yield Problem(line, render("syntax.json_string"))
            elif is_key and kind != "string":
                yield Problem(line, render("syntax.json_key"))
            elif kind == "other" and (is_strict or word not in ("NaN", "Infinity", "-Infinity")):  # Python writes these
                yield Problem(line, render("syntax.unexpected", token=word[:20]))
            if kind == "mark":
                opened.append(("}" if word == "{" else "]", line))
                if len(opened) > _MAX_DEPTH:
                    return
            wanted = "key" if word == "{" else "value" if word == "[" else ":" if is_key else ","
        previous, previous_line = word, line
    if opened:
        yield from bracket_problems(tokenize(text, "java"), text.split("\n"))  # which has JSON's strings and comments


def yaml_problems(path: str, text: str) -> Iterator[Problem]:
    if _libyaml_problem(text) is None:
        return
    if _TAG_LINE.search(_BLOCK_SCALAR.sub("\n", text)) or ("templates/" in path and "{{" in text and "${{" not in text):
        return  # a template, which is YAML only once it is rendered
    yield from _line_by_line(_SEPARATING_TABS.sub(" ", _INLINE_TAG.sub("x", text)), _yaml_problem)


def toml_problems(text: str) -> Iterator[Problem]:
    return _line_by_line(text, _toml_problem)


def _line_by_line(text: str, first_problem: Callable[[str], Problem | None]) -> Iterator[Problem]:
    """The errors of a parser that stops at its first: that line is emptied, and it starts again."""
    lines = text.split("\n")
    while problem := first_problem("\n".join(lines)):
        yield problem
        if not lines[problem.line - 1]:
            return
        lines[problem.line - 1] = ""


def _yaml_problem(text: str) -> Problem | None:
    """libyaml is quick, but knows only YAML 1.1. So an error counts if the parser of 1.2 has one too."""
    if (problem := _libyaml_problem(text)) is None or problem.message.startswith(render("syntax.alias", name="")):
        return problem
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        for _ in YAML(typ="safe", pure=True).parse(text):
            pass
    except YAMLError as error:
        return max(problem, _described(error, text))
    return None


def _libyaml_problem(text: str) -> Problem | None:
    import yaml

    anchors, depth = set(), 0
    try:
        for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            if isinstance(event, yaml.AliasEvent) and event.anchor not in anchors:
                line = event.start_mark.line + 1 if event.start_mark else 1
                return Problem(line, render("syntax.alias", name=event.anchor), 1)
            anchors.add(getattr(event, "anchor", None))
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _MAX_DEPTH:
                break
    except yaml.YAMLError as error:
        return None if "nesting depth" in str(error) else _described(error, text)
    return None


def _described(error: Exception, text: str) -> Problem:
    """The two YAML libraries' errors have the same attributes."""
    if (mark := getattr(error, "problem_mark", None)) is None:
        control = re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x84\x86-\x9f]", text)
        return Problem(text.count("\n", 0, control.start() if control else 0) + 1, str(error).partition("\n")[0])
    context, start = getattr(error, "context", None) or "", getattr(error, "context_mark", None) or mark
    last = text.rstrip("\n").count("\n") + 1
    line, reach = min(mark.line + 1, last), min(start.line + 1, last)
    # A key without its colon, and a quote or a bracket that stays open, are noticed only later.
    if "scanning" in context or ("flow" in context and line - reach <= 1):
        line, reach = reach, line
    return Problem(line, f"{getattr(error, 'problem', '')} {context}".strip(), reach)


def _toml_problem(text: str) -> Problem | None:
    """The standard parser is quick, but knows only TOML 1.0. So an error counts if tomlkit has one too."""
    import tomllib

    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        problem = _placed(str(error), text)
    else:
        return None
    import tomlkit

    try:
        tomlkit.parse(text)
    except tomlkit.exceptions.TOMLKitError as error:
        if problem.message.startswith("Cannot"):  # a duplicate, which tomlkit places at the end of its table
            return problem
        later = _placed(str(error), text)
        is_newer = re.search(r"[{,]\s*(#.*)?$|,\s*}|\\[ex]|\d:\d\d", text.split("\n")[problem.line - 1])
        return later if is_newer and later.line > problem.line else problem
    return None


def _placed(message: str, text: str) -> Problem:
    last = text.rstrip("\n").count("\n") + 1
    place = _TOML_PLACE.search(message)
    line = min(int(place[1] or place[2] or last), last) if place else 1
    return Problem(line, _TOML_PLACE.sub("", message), line - 1)
