"""Which language a file is written in, by its name. The names of languages are ast-grep's."""

import os
import re

# ast-grep panics on a language that it does not know, so only these names may reach it.
_EXTENSIONS = {
    "python": ("py", "pyi", "pyw"),
    "javascript": ("js", "mjs", "cjs", "jsx"),
    "typescript": ("ts", "mts", "cts"),
    "tsx": ("tsx",),
    "go": ("go",),
    "rust": ("rs",),
    "java": ("java",),
    "c": ("c",),
    "cpp": ("cc", "cpp", "cxx", "h", "hh", "hpp", "hxx"),
}
BY_EXTENSION = {f".{extension}": language for language, extensions in _EXTENSIONS.items() for extension in extensions}


def language_of(path: str) -> str | None:
    """None for a file in no language that Cortex parses."""
    return BY_EXTENSION.get(os.path.splitext(path)[1].lower())


# These have outlines, and nothing else that needs a parser.
_OUTLINE_ONLY = {
    ".rb": "ruby",
    ".cs": "csharp",
    ".php": "php",
    ".kt": "kotlin",
    ".kts": "kotlin",
    ".swift": "swift",
    ".sh": "bash",
    ".bash": "bash",
}
OUTLINED = BY_EXTENSION | _OUTLINE_ONLY
_INTERPRETERS = {"python": "python", "node": "javascript", "ruby": "ruby", "bash": "bash", "sh": "bash"}


def outline_language(path: str, text: str = "") -> str | None:
    """The language in which to look for a file's definitions. A script's first line may name it."""
    language = OUTLINED.get(path[path.rfind(".") :].lower())
    if language is None and (found := re.match(r"#!.*?[/ ](python|node|ruby|bash|sh)[\d.]*\s", text[:200])):
        return _INTERPRETERS[found[1]]
    return language
