"""`search.code` and `rewrite`. The files are chosen here, and parsed in the parser processes."""

import os
import re
from typing import Any

from cortex.session.handlers.context import Turn, handles
from cortex.session.handlers.search import readable_files
from cortex.session.handlers.text_files import FileChange, read_text, write_all
from cortex_prompts import abbreviate_list, render
from cortex_sdk import wire

_MAX_PATTERN = 10_000
_MAX_REPLACEMENT = 100_000
_BATCH = 32  # files for one call to a parser process
_NO_METAVARIABLE = re.compile(r"\$+[A-Z_]*[a-z]\w*|\b\w+\$[A-Z]\w*")


@handles(wire.SearchCode, slow=True)
def search_code(turn: Turn, call: wire.SearchCode, blob: bytes) -> list[tuple[int, str, list[Any]]]:
    files = _files(turn, call.scopes)
    return [(*files[path], rows) for path, rows in _search(turn, list(files), call.pattern, None).items()]


@handles(wire.RewriteCode, slow=True)
def rewrite(turn: Turn, call: wire.RewriteCode, blob: bytes) -> int:
    _check_length("replacement", call.replacement, _MAX_REPLACEMENT)
    paths = _search(turn, list(_files(turn, call.scopes)), call.pattern, call.replacement)
    files = [read_text(turn, path, quietly=True) for path in paths]
    calls = [(call.pattern, call.replacement, file.path, file.text) for file in files]
    results = turn.parsers.map("cortex.effects.code_search:rewrite", calls, turn.raise_if_over)
    changes, total, lossy = [], 0, []
    for file, (text, replaced, lossy_lines) in zip(files, results, strict=True):
        changes.append(FileChange(file, text))
        total += replaced
        lossy += [f"{file.name}:{line}" for line in lossy_lines]
    write_all(turn, changes)
    if lossy:
        turn.note(render("structural.dropped", places=abbreviate_list(lossy)))
    return total


def _files(turn: Turn, scopes: list[wire.Scope]) -> dict[str, tuple[int, str]]:
    """By the real path of each source file, the first scope that has it, and its name there."""
    from cortex.code.languages import language_of

    files: dict[str, tuple[int, str]] = {}
    for index, scope in enumerate(scopes):
        top = turn.gate.file_operation("search", scope.path).paths[0]
        for path in readable_files(turn, scope, language_of):
            if not language_of(path):
                name, languages = turn.zones.short(path), ", ".join(_all_languages())
                raise ValueError(render("structural.unsupported", name=name, languages=languages))
            files.setdefault(path, (index, "" if path == top else os.path.relpath(path, top)))
    return files


def _search(turn: Turn, paths: list[str], pattern: str, replacement: str | None) -> dict[str, list[Any]]:
    """The matches in each file that has any. The pattern and the replacement are checked first."""
    from cortex.code.languages import language_of

    _check_length("pattern", pattern, _MAX_PATTERN)
    present = sorted(set(filter(None, map(language_of, paths)))) or _all_languages()
    usable = turn.parsers.call("cortex.effects.code_search:check", (pattern, replacement, present), turn.raise_if_over)
    if not paths:
        turn.note(render("structural.no-files", languages=", ".join(present)))
    paths = [path for path in paths if language_of(path) in usable]
    batches = [paths[start : start + _BATCH] for start in range(0, len(paths), _BATCH)]
    most = left = turn.settings.limits.listed
    found: dict[str, list[Any]] = {}
    step = 8 * turn.parsers.size  # in rounds, so that a search with too many matches ends early
    for start in range(0, len(batches), step):
        calls = [(pattern, batch, turn.max_file, left) for batch in batches[start : start + step]]
        for files in turn.parsers.map("cortex.effects.code_search:search", calls, turn.raise_if_over):
            found.update(files)
            left -= sum(map(len, files.values()))
        if left < 0:
            raise ValueError(render("structural.too-many", most=f"{most:,}"))
    if not found and (name := _NO_METAVARIABLE.search(pattern)):
        turn.note(render("structural.no-metavariable", name=name[0]))
    return found


def _all_languages() -> list[str]:
    from cortex.code.languages import BY_EXTENSION

    return list(dict.fromkeys(BY_EXTENSION.values()))


def _check_length(argument: str, text: str, most: int) -> None:
    if len(text) > most:
        raise ValueError(render("structural.too-long", argument=argument, most=f"{most:,}"))
