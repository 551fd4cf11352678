"""Tell from a script's text whether it is a rule, and which files it imports. Nothing is run.

Every hook does this for a project's modules, so it uses patterns and no parser.
"""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping

TYPESCRIPT_ENDINGS = (".ts", ".mts", ".cts")
MODULE_ENDINGS = (".mjs", ".js", ".cjs", *TYPESCRIPT_ENDINGS)
INTERPRETERS = {".sh": "bash", ".bash": "bash", ".rb": "ruby", ".pl": "perl", ".php": "php", ".lua": "lua"}

_NEVER_RULES = r"(?:^|/)(?:_[^/]*|test_[^/]*|[^/]*[._](?:d|test|spec)\.\w+)$"
_COMMENT = rb"(?m)^[ \t]*(?://.*|/\*[^*]*(?:\*(?!/)[^*]*)*(?:\*/)?)"
_HANDLER = rb"(?i)\bon_?tool_?(?:call|result)"
_DEFINES_HANDLER = rb"\bonTool(?:Call|Result)\s*[(:]"
_ANSWER = rb"""\baction\W{1,8}(?:deny|ask|modify|inject|block)\b"""
_EXPORTS_RULE = (
    rb"\bexport\s*(?:default\b|=|\{[^{}]*\b(?:default|reflex|onTool\w+)\b)|\bmodule\.exports\b"
    rb"|\b(?:export\s+(?:async\s+)?(?:const|let|var|function)\s+|exports\.)(?:default|reflex|onTool\w+)\b"
)
_READS_INPUT = rb"stdin|readFileSync\(\s*0"
_RELATIVE = rb"""\s*["'](\.\.?/[^"'\n]*)["']"""
_IMPORT = rb"\b(?:from|import|(?:import|require)\s*\()" + _RELATIVE
_DEFAULT_IMPORT = (
    rb"(?:\b(?:import\s+(?!type\b)[\w$]+(?:\s*,\s*\{[^{}]*\})?|(?:im|ex)port\s*\{(?=[^{}]*\bdefault\b)[^{}]*\})\s*from"
    rb"|[\w$]\s*=\s*require\s*\()" + _RELATIVE
)


def is_rule(name: str, source: bytes) -> bool:
    """Whether a file has a handler, or is a script that prints a verdict."""
    if re.search(_NEVER_RULES, name):
        return False
    if name.endswith(MODULE_ENDINGS):
        code = _code(source)
        if re.search(_EXPORTS_RULE, code):
            return has_handler(source) or b"defineReflex" in code
        if re.search(_READS_INPUT, code):
            return bool(re.search(rb"\baction\b", code))
        return b"export" not in code and bool(re.search(_DEFINES_HANDLER, code))  # its export was forgotten
    if name.endswith(".py") and re.search(rb"(?m)^(?:\xef\xbb\xbf)?(?:async )?def on_?[tT]ool_?[cCrR]", source):
        return True
    is_script = source.startswith(b"#!") or name.endswith((".py", *INTERPRETERS))
    return is_script and bool(re.search(_ANSWER, source))


def may_be_rule(name: str, source: bytes) -> bool:
    """Like `is_rule`, but also true of a module that exports one under some other name, or has it built elsewhere."""
    if is_rule(name, source):
        return True
    if not name.endswith(MODULE_ENDINGS) or re.search(_NEVER_RULES, name):
        return False
    code = _code(source)
    if re.search(_EXPORTS_RULE, code):
        return bool(re.search(_IMPORT, code) or re.search(_ANSWER, code))
    return bool(re.search(_DEFINES_HANDLER, code))


def has_handler(source: bytes) -> bool:
    """Whether a module names a handler, even with the wrong case or underscores."""
    return bool(re.search(_HANDLER, _code(source)))


def needs_loader(name: str, source: bytes) -> bool:
    """Whether Node cannot load a module without `node_loader.mjs`."""
    return name.endswith(TYPESCRIPT_ENDINGS) or bool(re.search(rb"""["']@?agentreflex["'/]""", source))


def reads_input(source: bytes) -> bool:
    return bool(re.search(_READS_INPUT, source))


def parts_of_others(sources: Mapping[str, bytes]) -> set[str]:
    """The modules that another one imports, and that are not also plainly rules of their own.

    If it is their default export that is imported, the importer decides when they are called.
    """
    parts = set()
    for name, source in sources.items():
        if not name.endswith(MODULE_ENDINGS) or re.search(r"[._](?:test|spec)\.\w+$", name):
            continue
        defaults = re.findall(_DEFAULT_IMPORT, code := _code(source))
        for specifier in set(re.findall(_IMPORT, code)):
            found = next((path for path in _meanings(name, specifier) if path in sources), name)
            if found != name and (specifier in defaults or not is_rule(found, sources[found])):
                parts.add(found)
    return parts


def with_imports(entry: str, read: Callable[[str], bytes | None]) -> list[str]:
    """A script, and the files that it imports by relative paths, directly or not. `read` gives None for no file."""
    names = [entry]
    for name in names:
        for meanings in _imports(name, read(name) or b""):
            found = next((path for path in meanings if read(path) is not None), entry)
            if found not in names:
                names.append(found)
    return names


def _imports(name: str, source: bytes) -> Iterator[list[str]]:
    """For each import, the files that it may mean."""
    if name.endswith(MODULE_ENDINGS):
        yield from (_meanings(name, specifier) for specifier in re.findall(_IMPORT, _code(source)))
    elif name.endswith(".py"):
        for module in map(os.fsdecode, re.findall(rb"(?m)^[ \t]*(?:from|import) +(\w+)", source)):
            if module not in sys.stdlib_module_names:
                yield [os.path.join(os.path.dirname(name), f"{module}.py")]


def _meanings(importer: str, specifier: bytes) -> list[str]:
    """TypeScript lets `./a` and `./a.js` stand for `./a.ts`. `node_loader.mjs` tries the same names."""
    path = os.path.normpath(os.path.join(os.path.dirname(importer), os.fsdecode(specifier)))
    if path.endswith((*MODULE_ENDINGS, ".json")):
        return list(dict.fromkeys((path, re.sub(r"js$", "ts", path))))
    return [path + ending for ending in (".ts", ".js", ".mjs", "/index.ts", "/index.js")]


def _code(source: bytes) -> bytes:
    """A module without the comments that start a line."""
    return re.sub(_COMMENT, b"", source)
