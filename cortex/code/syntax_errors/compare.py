"""Tell the syntax errors that an edit made from those that were there before. It runs in a parser process.

If the old text has no error, the first in the new text is the answer. If it has some, the lines of the two are matched.
An error is then new if no old one like it stood in its place, and it touches a changed line. The second condition keeps
out errors that the old text's first one was hiding.
"""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice

from cortex.code.syntax_errors.screen import Problem, changed_part, syntax_of, with_line_feeds
from cortex_prompts import render
from cortex_sdk import text as encodings

_MAX_PROBLEMS = 30  # in one text
_TEMPLATE_TAG = re.compile(r"^[ \t#/]*(\{%-? *(if|for|set|raw|block)\b|<%)|\{\{-? *cookiecutter\.", re.MULTILINE)

Version = tuple[str, bytes]  # a path, and its content


def new_error(path: str, content: bytes, earlier: Sequence[Version]) -> tuple[int, str, str] | None:
    """The line number, message and source line of the file's first new error.

    `earlier` is the file's own old version, or else the files that it may be a copy of.
    """
    if (new := _decoded(content)) is None:
        return None
    old_path, old = _origin(path, new, earlier)
    if _edit_is_accepted(path, new, old if old_path == path else ""):
        return None
    problems = _problems(path, new)
    if (problem := next(problems, None) or _lost_semicolon(path, new, old)) is None or _TEMPLATE_TAG.search(new):
        return None
    lines = new.split("\n")
    if before := list(islice(_problems(old_path, old), _MAX_PROBLEMS)):
        problem = _first_new([problem, *islice(problems, _MAX_PROBLEMS - 1)], lines, before, old.split("\n"))
    elif old and syntax_of(path) not in ("python", "json", "toml"):  # whose parsers stop at the place
        problem = _moved_to_edit(problem, lines, old.split("\n"))
    if problem is None:
        return None
    line = min(problem.line, new.rstrip().count("\n") + 1)
    return line, problem.message, lines[line - 1].strip()


def _decoded(content: bytes) -> str | None:
    try:
        text = encodings.decode(content, "")
    except ValueError:  # a binary, such as a video named `.ts`
        return None
    return None if "\0" in text or text.startswith("<?xml") else with_line_feeds(text)


def _origin(path: str, new: str, earlier: Sequence[Version]) -> tuple[str, str]:
    """The path and the text that the file came from: its own, or the one that has most of its lines."""
    if earlier and earlier[0][0] == path:
        return path, _decoded(earlier[0][1]) or ""
    lines, best, most = set(new.split("\n")) - {""}, (path, ""), 0.0
    for old_path, content in earlier:
        old = _decoded(content) or ""
        if (share := len(lines.intersection(old.split("\n"))) / (len(lines) or 1)) > most and share >= 0.5:
            best, most = (old_path, old), share
    return best


def _edit_is_accepted(path: str, new: str, old: str) -> bool:
    """For the languages with braces, what `screen.is_plainly_valid` is for Python."""
    language = syntax_of(path) or ""
    if language in ("python", "json", "yaml", "toml") or (part := changed_part(new, old)) == new:
        return False
    from cortex.code.syntax_errors import trees

    return trees.is_accepted(part, language)


def _lost_semicolon(path: str, new: str, old: str) -> Problem | None:
    if (language := syntax_of(path) or "") not in ("c", "cpp") or not old:
        return None
    from cortex.code.syntax_errors import trees

    return trees.lost_semicolon(new, old, language)


def _problems(path: str, text: str) -> Iterator[Problem]:
    syntax = syntax_of(path) or ""
    if syntax == "python":
        from cortex.code.syntax_errors import python

        return python.problems(text)
    if syntax in ("json", "yaml", "toml"):
        from cortex.code.syntax_errors import data

        if syntax == "toml":
            return data.toml_problems(text)
        return (data.json_problems if syntax == "json" else data.yaml_problems)(path, text)
    from cortex.code.syntax_errors import trees

    return trees.problems(text, syntax)


def _moved_to_edit(problem: Problem, lines: list[str], old_lines: list[str]) -> Problem:
    """If one line of a valid text has changed, the cause is there, however far away the parser noticed it."""
    changed = [at + 1 for at, (line, old) in enumerate(zip(lines, old_lines, strict=False)) if line != old]
    if len(changed) != 1 or len(lines) != len(old_lines) or abs(changed[0] - problem.line) <= 1:
        return problem
    if not lines[changed[0] - 1].strip():
        return problem
    return Problem(changed[0], render("syntax.noticed_at", message=problem.message, line=problem.line))


def _first_new(now: list[Problem], lines: list[str], before: list[Problem], old_lines: list[str]) -> Problem | None:
    stripped, old_stripped = [line.strip() for line in lines], [line.strip() for line in old_lines]
    edits = [one for one in SequenceMatcher(None, old_lines, lines).get_opcodes() if one[0] != "equal"]
    unexplained, grew = list(before), len(now) > len(before)

    def is_same(old: Problem, new: Problem) -> bool:
        if re.sub(r"\d+", "", old.message) != re.sub(r"\d+", "", new.message):  # some name a line
            return False
        return old_stripped[old.line - 1] == stripped[new.line - 1] or any(
            a < old.line <= a_end and b < new.line <= b_end for _, a, a_end, b, b_end in edits
        )

    for problem in now:
        if twin := next((old for old in unexplained if is_same(old, problem)), None):
            unexplained.remove(twin)
            continue
        first, last = sorted((problem.line, problem.reach or problem.line))
        is_at_edit = any(first - 2 <= b_end and b <= last for _, _, _, b, b_end in edits)
        # A later error may follow from an old one, and then shifts with the edit. Only a further one is sure to be new.
        if is_at_edit and (grew or problem is now[0]):
            return problem
    return None
