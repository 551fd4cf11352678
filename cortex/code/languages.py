"""Which language a file is written in, by its name. The names of languages are ast-grep's."""

import os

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
