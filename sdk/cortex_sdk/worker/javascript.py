"""Recognise a program that was written in JavaScript or TypeScript, and say how to write it in Python.

Other code-mode tools take TypeScript, so models send it here too. A Python program often holds JavaScript in its
strings, so only the code up to the error is examined, without its strings.
"""

import re

from cortex_prompts import render
from cortex_sdk import wire

_GLOBALS = ("console", "require", "JSON", "Promise", "Object", "Array", "process", "undefined", "Bun", "Deno")
_STRING = r"""(?s)(\"\"\"|'''|"|')(?:\\.|(?!\1).)*(?:\1|\Z)|#[^\n]*"""
_SYNTAX = r"""(?mx)
    ^\s*(export\s+(default\s+)?)?(const|let|var|(async\s+)?function\*?|interface|enum)\s+[\w$\[{]
    | ^\s*type\s+\w+\s*=\s*\{ | ^\s*import\s.*\sfrom\s*"" | ^\s*(//\s|/\*)
    | [a-z)]\s*=>[\s{(\w] | [^=]===[^=] | !== | \bconsole\.\w+\( | \bnew\s+[A-Z]\w*\(
    | ^\s*(for|if|while)\s*\(.*\)\s*\{ | ^\s*try\s*\{ | \(`.*`\)
"""
# What the source may use, and the Python for it.
_EQUIVALENTS = {
    r"readFile|\bread\(": 'read("a.txt")',
    r"writeFile|\bwrite\(": 'write("a.txt", text)',
    r"\bedit\(|\.replace\(": 'edit("a.txt", old, new)',
    r"exec|spawn|\b(sh|bash)\(|\$`": 'sh("npm test", timeout=300)',
    r"\.exitCode": "result.exit_code",
    r"readdir|glob": 'glob("**/*.js")',
    r"grep": 'grep("text", glob="*.js")',
    r"existsSync|\bexists\(": 'exists("a.txt")',
    r"JSON\.parse|require\(.*\.json": 'fs.load("a.json")',
    r"JSON\.stringify": "json.dumps(data)",
    r"\bfetch\(": "fetch(url).json()",
    r"Promise\.all": "sh.map(commands)",
    r"\.(map|filter)\(": "[f(x) for x in items if keep(x)]",
    r"console\.": "print(value)",
}


def hint(raised: BaseException, source: str) -> str:
    """The advice for an error that comes of writing JavaScript; empty for any other error."""
    if isinstance(raised, SyntaxError) and raised.filename == wire.PROGRAM:
        code = re.sub(_STRING, '""', "\n".join(source.split("\n")[: raised.lineno or 1]))
        is_javascript = bool(re.search(_SYNTAX, code)) and not re.search("\"\"\"|'''", source)
    else:
        is_javascript = isinstance(raised, NameError) and raised.name in _GLOBALS
        is_javascript |= isinstance(raised, AttributeError) and bool(
            re.fullmatch(r"\w+Sync|\w+File|exitCode", raised.name or "")
        )
    if not is_javascript:
        return ""
    calls = [python for used, python in _EQUIVALENTS.items() if re.search(used, source)]
    return render("sdk.javascript", calls="; ".join(calls or ['print(read("a.txt"))', 'sh("npm test")']))
