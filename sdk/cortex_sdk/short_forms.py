"""How finished commands are shown to a model: a test run as a digest, a long failure as its errors, a list in brief.

Whatever a short form leaves out is kept with the turn, and the form's last line says how to get it, unless it is only
a runner's report of tests that passed.
"""

import os
import re
import shlex
from collections.abc import Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace

from cortex_prompts import render
from cortex_sdk import channel, checks, search, wire
from cortex_sdk.checks import command_lines
from cortex_sdk.checks.digests import Run
from cortex_sdk.checks.excerpts import clipped, excerpt
from cortex_sdk.checks.locating import Project

if TYPE_CHECKING:
    from cortex_sdk.shell import Completed

# A whole result is to stay under 400 characters for a green run and 3,000 for a red one, with its other lines.
_GREEN_EXTRA = 160
_RED = 2400
_FEW = 4  # up to this many commands that `sh.map` did not run are each shown as if alone
_STARTED = r"test session starts|TAP version|could not compile|> \S+@\S* test|Fatal Python error|\[100%\]"
_MAX_SOURCE = 2 << 20

_Hidden = Literal["nothing", "passes", "output"]  # what a short form leaves out

_kept: dict[int, tuple["Completed", int]] = {}  # by id, with the turn's number; holding a result keeps its id unique
_found: ContextVar[list["Completed"] | None] = ContextVar("found", default=None)


def tests_of(done: "Completed") -> checks.Tests | None:
    tests = checks.read_tests(_output(done))
    return replace(tests, _problems=_run(done, tests).problems()) if tests and tests.failed else tests


def of_command(done: "Completed") -> str:
    return _with_pointer([done], *_short(done, _RED, _text_limit() * 9 // 10))


def of_failure(done: "Completed") -> str:
    """For an exception's message, which gives the exit code itself."""
    text, hidden = _short(done, _RED - 400, _RED)
    return _with_pointer([done], re.sub(r"\s?\[exit code -?\d+\]$", "", text, count=1, flags=re.MULTILINE), hidden)


def of_commands(results: Sequence["Completed"]) -> str:
    """One line for each command that passed, and the cause of each failure, as far as they fit in a result."""
    if len(results) <= _FEW and not any(done._is_mapped for done in results):
        return "\n".join(f"$ {_label(done, 100)}\n{of_command(done)}" for done in results)
    failed = [done for done in results if not _has_passed(done)]
    passed = [done for done in results if _has_passed(done)]
    room = _text_limit() * 8 // 10
    share = min(_RED, max(room * 3 // 4 // max(len(failed), 1) - 60, 160))
    causes: dict[str, list[Completed]] = {}
    for done in failed[:1000]:
        causes.setdefault(_short(done, share, share)[0], []).append(done)
    rows = [render("results.commands", total=len(results), passed=len(passed), failed=len(failed))]
    blocks = [_failure_block(text, same) for text, same in causes.items()]
    shown = _fitting(blocks, room - min(len(passed) * 40, room // 8))
    rows += shown
    if left := len(failed) - sum(map(len, list(causes.values())[: len(shown)])):
        rows.append(render("results.more_failed", count=f"{left:,}"))
    room -= sum(map(len, rows))
    width = max(min(room // max(len(passed), 1) - 50, 160), 40)
    shown = _fitting([f"ok $ {_label(done, 80)}{_gist(done, width)}" for done in passed[: room // 8]], room)
    rows += shown
    if left := len(passed) - len(shown):
        rows.append(render("results.more_passed", count=f"{left:,}"))
    text = "\n".join(rows)
    if all(part.strip() in text for done in results for part in (done.stdout, done.stderr, _label(done, 80))):
        return text
    are_green = all(_is_green(done) and _request(done).wants == "tests" for done in results)
    return _with_pointer(results, text, "passes" if are_green else "output")


def of_value(given: object) -> str:
    """The value's repr, with the short form of each command in it."""
    found: list[Completed] = []
    token = _found.set(found)
    try:
        text = repr(given)
    finally:
        _found.reset(token)
    if not found:
        return text
    if len(found) <= _FEW and not any(done._is_mapped for done in found):
        forms, ending = [of_command(done) for done in found], ""
    else:
        failures = sum(not _has_passed(done) for done in found)
        share = min(_RED, max(_text_limit() * 6 // 10 // max(failures, 1), 160))
        forms = [f"ok{_gist(done, 80)}" if _has_passed(done) else _short(done, share, share)[0] for done in found]
        ending = "\n" + render("results.full_output", turn=_keep(found))
    framed = [f"<\n{form}\n>" if "\n" in form else f"<{form}>" for form in forms]
    marks = {f"\0{at}\0": form for at, form in enumerate(framed)}
    return re.sub(r"\0\d+\0", lambda mark: marks.get(mark[0], mark[0]), text) + ending


def placeholder(done: "Completed") -> str:
    """While `of_value` takes a repr, the mark that it then replaces with the command's short form. Otherwise ""."""
    if (found := _found.get()) is None:
        return ""
    found.append(done)
    return f"\0{len(found) - 1}\0"


def _short(done: "Completed", length: int, longest_whole: int) -> tuple[str, _Hidden]:
    """The text to show, and what it leaves out.

    A digest has at most `length` characters. Other output is left whole up to `longest_whole`.
    """
    whole = str(done)
    if done.exit_code is None or (done.ok and not done.tests):  # a job that still runs has no exit code
        return whole, "nothing"
    request, tests = _request(done), done.tests
    if request.wants == "file":  # a saved run is shown as a run, but a short red one was asked for as it is
        is_run = tests and len(_run(done, tests).other_output()) < len(whole) // 2
        request = request._replace(wants="tests" if is_run else "all", is_cut=bool(tests and tests.failed))
    if request.wants == "all" and done.ok and longest_whole > _RED:
        return whole, "nothing"
    is_asked_for = (request.wants == "all" or (request.is_cut and not (tests and tests.ok))) and len(whole) <= length
    if tests and tests.total and not is_asked_for and not (request.wants == "all" and len(whole) <= longest_whole):
        run = _run(done, tests)
        if run.is_explained or not tests.failed:
            return _of_tests(done, tests, run, request, length, longest_whole)
    # A run that crashed, did not compile or gave no reasons is as short as any other red run.
    if request.wants == "tests" and (tests or re.search(_STARTED, whole)):
        longest_whole = length
    if len(whole) <= longest_whole:
        return whole, "nothing"
    if request.wants == "all" and longest_whole > _RED:
        return whole, "nothing"
    heading = f"{_counts(done, tests)}\n" if tests else ""
    room = max(length, longest_whole // 2) - len(heading) - 20
    return f"{heading}{excerpt(checks.plain(_output(done)).strip(), room)}\n{_ending(done)}".rstrip(), "output"


def _of_tests(
    done: "Completed", tests: checks.Tests, run: Run, request: command_lines.Request, length: int, longest_whole: int
) -> tuple[str, _Hidden]:
    heading, other = f"{_counts(done, tests)} {_ending(done)}".rstrip(), run.other_output()
    length -= len(heading)
    hidden: _Hidden = "passes" if _is_green(done) else "output"
    if request.wants == "more" and longest_whole > _RED:
        whole = str(done)
        # Little is gained where the results are a small part of the output, and a line that was cut would be lost.
        if tests.ok and (len(whole) - len(other) < 200 or re.search(r"(?m)^.{2000}", other)):
            return (
                (whole, "nothing")
                if done.ok or len(whole) <= longest_whole
                else (excerpt(whole, longest_whole), "output")
            )
        digest = run.digest(length) if tests.failed else ""
        other = other if done.ok and tests.ok else excerpt(other, max(longest_whole - len(digest) - 200, length))
        return "\n".join(filter(None, (other, heading, digest))), hidden
    if done.timed_out:
        last = "\n".join(checks.plain(done.stdout or done.stderr).rstrip().split("\n")[-4:])
        other = f"{other}\n{render('results.last_lines', text=last[-300:])}".strip()
    if not tests.failed:
        # A pipe into `tail` hides the exit code, so what follows the counts may be a failure.
        if not done.ok or (request.is_cut and re.search(r"(?i)\b(?:error|fail|not met)", other)):
            return f"{heading}\n{excerpt(other or checks.plain(_output(done)).strip(), length)}", "output"
        if len(other) <= _GREEN_EXTRA:
            return f"{other}\n{heading}".lstrip(), hidden
        return f"{heading}; {render('results.more_output', count=len(other.splitlines()))}", "output"
    other = re.sub(r"(?m)^(?:-+\|[-|]+|.*(?:\|.*){5})(?:\n|$)|^\s*\n", "", other).strip()  # coverage can wait
    digest = run.digest(length - min(len(other) + 20, length // 5) * bool(other))
    room = min(length - len(digest) - 20, 800)
    other = render("results.other_output", text=excerpt(other, room)) if other and room > 80 else ""
    return "\n".join(filter(None, (heading, digest, other))), "output"


def _counts(done: "Completed", tests: checks.Tests) -> str:
    counts = {"failed": tests.failed, "passed": tests.passed, "skipped": tests.skipped}
    parts = [f"{count} {word}" for word, count in counts.items() if count or word == "passed"]
    return f"{tests.runner}: {', '.join(parts + _warnings(done) * tests.ok)}"


def _warnings(done: "Completed") -> list[str]:
    return re.findall(r", (\d+ warnings?)\b.* in \d", done.stdout[-200:])


def _is_green(done: "Completed") -> bool:
    return bool(done.ok and done.tests and done.tests.ok and not _warnings(done))


def _ending(done: "Completed") -> str:
    return "[timed out]" if done.timed_out else f"[exit code {done.exit_code}]" if done.exit_code else ""


def _has_passed(done: "Completed") -> bool:
    """A pipe can hide the exit code of a test run that failed."""
    return done.ok and not (done.tests and done.tests.failed and _request(done).wants in ("tests", "more"))


def _gist(done: "Completed", width: int) -> str:
    """What a command that passed printed, for the end of its line."""
    if done.tests and _request(done).wants in ("tests", "more"):
        return f" -> {_counts(done, done.tests)}"
    text = done.stdout.strip() or done.stderr.strip()
    if len(text) > 4 * width:
        text = f"{text[: 2 * width]}\n{text[-2 * width :]}"
    return f" -> {clipped(' | '.join(checks.plain(text).splitlines()), width)}" if text else ""


def _failure_block(text: str, same: list["Completed"]) -> str:
    block = "\n  ".join([f"FAILED $ {_label(same[0], 120)}", *checks.plain(text).split("\n")])
    if others := same[1:]:
        more = render("results.more_tests", count=f"{len(others) - 10:,}") if len(others) > 10 else ""
        commands = "; ".join(_label(done, 60) for done in others[:10]) + more
        block += "\n" + render("results.same_output", commands=commands)
    return block


def _fitting(rows: list[str], room: int) -> list[str]:
    """The first rows, as many as fit."""
    for count, row in enumerate(rows):
        if (room := room - len(row) - 1) < 0:
            return rows[:count]
    return rows


def _label(done: "Completed", width: int) -> str:
    words = done.command
    line = shlex.join(map(str, words)) if isinstance(words, (list, tuple)) else str(words)
    return clipped(" ".join(line.split()), width)


def _with_pointer(results: Sequence["Completed"], text: str, hidden: _Hidden) -> str:
    if hidden == "nothing":
        return text
    turn = _keep(results)
    return text if hidden == "passes" else f"{text}\n{render('results.full_output', turn=turn)}"


def _keep(results: Sequence["Completed"]) -> int:
    """Have the host keep these commands' output with the turn, once each. Returns the turn's number."""
    new = {id(done): done for done in results if id(done) not in _kept}
    if new:
        text = "".join(f"$ {_label(done, 500)}\n{done}\n" for done in new.values())
        turn = channel.request(wire.KeepOutput(), text.encode("utf-8", "replace")[: channel.max_size()])
        _kept.update({key: (done, turn) for key, done in new.items()})
    return _kept[id(results[0])][1]


def _text_limit() -> int:
    return min(int(channel.limits["text_chars"]), 18_000)  # a result also has a limit in bytes


def _output(done: "Completed") -> str:
    return f"{done.stdout}\n{done.stderr}"


def _request(done: "Completed") -> command_lines.Request:
    return command_lines.read(done.command, os.path.normpath(done._cwd or channel.ROOT))


def _run(done: "Completed", tests: checks.Tests) -> Run:
    output = _output(done)
    directories = _request(done).directories
    directories += re.findall(r"\n(?:rootdir: | RUN  v\S+ )(/[^\n,]+)", checks.plain(output[:5000]))
    above = directories[0]
    while above.startswith(channel.ROOT + "/"):  # cargo's and jest's paths start from the top of their project
        directories.append(above := os.path.dirname(above))
    return Run(output, tests, Project(channel.ROOT, directories, _source, _files_ending_in))


def _source(path: str) -> str:
    try:
        if not os.path.isfile(path):
            return ""
        return str(channel.request(wire.Read(os.fsencode(path), max_bytes=_MAX_SOURCE, text=True)))
    except (OSError, ValueError):
        return ""


def _files_ending_in(path: str) -> list[str]:
    if not re.fullmatch(r"[\w./@ -]+", path):
        return []
    try:
        return [os.path.abspath(found) for found in search.glob(f"**/{path}", channel.ROOT)]
    except (OSError, ValueError):
        return []
