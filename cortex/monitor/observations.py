"""Reduce an `Event` to an `Observation`: what the action was for, whether it failed, and hashes of what it gave."""

import re
from collections import Counter
from collections.abc import Callable

from cortex.monitor import commands, fingerprints
from cortex.monitor.events import CHECKS, PROGRAM, USER, Event, Move, Observation, Role
from cortex.monitor.fingerprints import digest
from cortex.util.terminal import storable
from cortex_sdk import checks

_MAX_LABEL = 120  # characters
_MAX_FAILING = 20  # names
_MAX_COMMAND = 2000  # characters
_MAX_DURATIONS = 8
_ROLE_OF_TOOL: dict[str, Role] = {"tsc": "typecheck", "mypy": "typecheck"}
_WAITING_TOOL = r"(?i)wait|poll|sleep|status|output|monitor|todo|plan"
_IN_PROGRESS = r"(?i)\b(?:in[ _-]progress|pending|queued|still running|running|building|waiting|starting|compiling)\b"
_SOURCE = r"\.(?:py|pyi|[jt]sx?|rs|go|java|kt|rb|php|cs|swift|[ch](?:pp)?|cc|md|rst)\b"
_SEARCH_HIT = rf"(?m)^(?:[\w./-]{{1,200}}{_SOURCE}(?::|$)|\d+:\D)"
_SUCCESS = r"(?im)^\W{0,4}(?:ok|done|passed|generated|compiled|formatted)\b|\ball .{0,20}(?:ok|pass)|success|succeed"
_HTTP_ERROR = r"(?i)error|\b[45]\d\d\b|not found"  # with which `curl` still exits with 0
_NOTHING_FOUND = r"(?i)\b(?:no|0) (?:match|result|file|hit)|not found"
_DURATION = r"\d ?(?:[nuµμm]?s|[nuµμm]?secs?|(?:milli|micro|nano)?seconds?|min(?:ute)?s?)\b"
_TIMING_COMMAND = (
    r"(?i)(?<![a-z-])(?:time |timeit|timing|hyperfine|c?profil|(?:perf|performance|speed|latency|wrk)(?![a-z]))"
    r"|(?<!work)bench|--durations"
)
_TIMING_OUTPUT = r"(?im)^real\s|\b(?:per (?:loop|call|iter\w*)|mean|median|avg|p9[059]|best of|throughput)\b|s/op\b"
_AMOUNT = (
    r"(?<![\w.])(?:(\d{1,4})m ?)?(\d{1,9}(?:[.,]\d{1,9})?) ?"
    r"(?:([nuµm]?)s|secs?|seconds?|(min)(?:utes?)?)\b"  # the units that fingerprints ignore
)
_SECONDS = {"": 1, "n": 1e-9, "u": 1e-6, "µ": 1e-6, "m": 1e-3, "min": 60}
_COMPLAINT = (
    r"(?i)took|take[ns]|elapsed|slow|limit|budget|exceed|deadline|latency|expected|received|assert|error|exception"
    r"|\b(?:than|over|under|within|want|max\w*)\b|\s[<>]=?\s"
)
# The lines in which a test runner or a build tool reports its own time.
_RUNNER_TIME = (
    r"\b\d+ (?:passed|failed|passing|failing|errors?)\b|^Ran \d+ test|Time elapsed:|Total time:|\ds (?:call|setup|tear)"
    r"|^\s*(?:(?:--- )?(?:PASS|SKIP|ok)\b|--- FAIL|FAIL\s+\S+\s+\(?[\d.]+ ?m?s\)?$|\((?:pass|fail)\))"
    r"|^\s*[\u2713-\u2717\u221a\u00d7\u276f]"  # a tick, a cross or an arrow before the name of a test
)
_REFUSED = r"\s*(?:ERROR\b|Error\b|<tool_use_error>|Failed\b|error:)"


def observe(event: Event, mask: Callable[[str], str]) -> Observation:
    """Summarise an event. `mask` hides secrets in the few texts that the observation keeps."""

    def masked(text: str) -> str:
        return storable(mask(text))

    seen = _observed(event, masked)
    seen.label, seen.error_line = _short(masked(seen.label)), seen.error_line and _short(masked(seen.error_line))
    seen.failing, seen.paths = list(map(masked, seen.failing)), list(map(masked, seen.paths))
    if event.tool == "Bash" and event.command and len(event.command) <= _MAX_COMMAND:
        seen.command = masked(event.command.strip())
    return seen


def _observed(event: Event, mask: Callable[[str], str]) -> Observation:
    """The observation, before its texts are masked and shortened."""
    output = event.output or ""
    if event.tool == USER:
        return Observation(
            "user", "", "a message from the user", words=sorted(fingerprints.words_of(mask(output[:2000])))[:60]
        )
    if event.tool == "Bash":
        return _of_command(event.command or "", checks.plain(output), event.exit_code)
    paths = (event.paths or [])[:5]
    subject = " ".join(paths) or event.command or ""
    if event.tool in ("Grep", "Glob") and paths and event.command:  # the pattern tells one search from another
        subject = f"{event.command} {subject}"
    key = digest(event.tool, event.command or "", *(event.paths or ()), str(event.lines))
    found = Observation("look", key, f"{event.tool} {subject[:1000]}", fingerprints.of_output(output), paths=paths)
    found.failed = bool(event.exit_code) or (event.exit_code is None and bool(re.match(_REFUSED, output[:200])))
    if event.tool == PROGRAM:
        found.label = f"{PROGRAM} {(event.command or '')[:1000].strip()}"
        found.program = digest(event.command or "")
        if paths and _shows_what_it_read(event.command or "", output.strip()):
            found.shown = digest(found.result, *paths)
    if event.tool == PROGRAM and found.failed:
        found.role = "run"
        _add_error(found, output, fingerprints.error_lines(output) or output.strip().split("\n")[:1])
    elif found.failed:
        found.error_line = output[:1000]
    if event.tool in ("Write", "Edit"):
        found.role, found.changes = "edit", not found.failed
        found.before, found.after = ("" if text is None else digest(text) for text in (event.old, event.new))
        found.gist = _gist(event.old, event.new) if event.old and event.new else found.after
        found.result = found.result if found.failed else digest(found.before, found.after)
    else:
        is_polled = any(path.endswith((".log", ".out", ".output")) for path in paths)
        found.waits = (
            is_polled or bool(re.search(_WAITING_TOOL, event.tool)) or (not paths and _reports_in_progress(output))
        )
    return found


def _shows_what_it_read(code: str, output: str) -> bool:
    """Whether a program's output is more than an answer that any other question could have too, such as `True`."""
    if len(output) > 200:
        return True
    return len(output) > 10 and output not in code and not re.search(f"{_NOTHING_FOUND}|success", output)


def _gist(old: str, new: str) -> str:
    """A hash of the tokens that an edit removes and adds."""
    before, after = (Counter(re.findall(r"\w+|\S", text[:4000])) for text in (old, new))
    return digest(*sorted(before - after), "\n", *sorted(after - before))


def _of_command(command: str, output: str, exit_code: int | None) -> Observation:
    kind = commands.read(command)
    label = re.sub(r"^cd \S+ && ", "", command[:1000])
    found = Observation(kind.role, digest(kind.normalized), label, fingerprints.of_output(output))
    found.changes, found.waits = kind.changes, kind.waits
    found.paths = re.findall(r"(?<!\S)[\w./-]{1,200}\.[a-z]{1,4}\b", command[:1000])[:5]
    exits_with_0 = exit_code == 0
    exit_code = None if kind.hides_exit and not exit_code else exit_code
    found.is_sure, found.failed = exit_code is not None, bool(exit_code)
    found.moves = _moves_made(kind.moves, output, found.failed)
    if kind.role in ("look", "wait"):  # an error in what `cat` prints is not an error of `cat`
        is_source = kind.role == "look" and any(re.search(_SOURCE, path) for path in found.paths)
        found.waits |= not is_source and _reports_in_progress(output)
        found.waits |= any(path.endswith((".log", ".out")) for path in found.paths)
        found.failed &= bool(output.strip())  # a `grep` that finds nothing has not failed
        found.is_probe = kind.role == "wait" and "curl " in command and not _reports_success(output)
        if found.is_probe or label.startswith("time "):
            _add_timing(found, output)
        found.seems_fine = found.is_probe and exits_with_0 and not re.search(_HTTP_ERROR, output[:2000])
        return found
    _add_counts(found, output)
    errors = fingerprints.error_lines(output) if found.failed or not found.is_sure else []
    if found.failed or errors:
        _add_error(found, output, errors)
    elif found.role == "run":
        found.waits |= len(output) < 300 and _reports_in_progress(output)
        found.is_probe = bool(found.result) and not _reports_success(output)
    _add_timing(found, output)
    if found.is_probe or found.failed:
        found.durations = _durations(output, is_failure=found.failed)
    found.seems_fine = found.is_probe and (exits_with_0 or bool(re.search(_SUCCESS, output[-500:])))
    return found


def _moves_made(moves: list[Move], output: str, failed: bool) -> list[Move]:
    """The moves of a command, without those that its result shows to have done nothing."""
    if moves and "No local changes to save" in output:
        return [move for move in moves if move != "stash"]
    return [] if failed and len(moves) == 1 and moves != ["pop"] else moves


def _add_timing(found: Observation, output: str) -> None:
    """Mark a command that measured speed. `speed` judges the durations of a failure, and of other commands."""
    if found.failed or not re.search(_DURATION, text := output[-4000:]):
        return
    if not ((is_named := bool(re.search(_TIMING_COMMAND, found.label))) or found.is_probe):
        return
    lines = [line for line in text.split("\n") if line.strip()]
    is_mostly_durations = 2 * sum(bool(re.search(_DURATION, line)) for line in lines) > len(lines)
    if is_named or re.search(_TIMING_OUTPUT, text) or (is_mostly_durations and "repro" not in found.label):
        found.is_timing, found.is_probe = True, False


def _durations(output: str, *, is_failure: bool) -> list[float]:
    """The last durations in an output, in seconds. Of a failure, only those that it complains of."""
    found = []
    for line in fingerprints.ends(output).split("\n"):
        if not re.search(_DURATION, line):
            continue
        if is_failure and (not re.search(_COMPLAINT, line) or re.search(_RUNNER_TIME, line)):
            continue
        for minutes, number, prefix, unit in re.findall(_AMOUNT, line):
            found.append(60 * int(minutes or 0) + float(number.replace(",", ".")) * _SECONDS[prefix or unit])
    return found[-_MAX_DURATIONS:]


def _reports_in_progress(output: str) -> bool:
    """Whether an output says that something still runs. Source code that a search found may have the same words."""
    return len(output) < 2000 and bool(re.search(_IN_PROGRESS, output)) and not re.search(_SEARCH_HIT, output)


def _reports_success(output: str) -> bool:
    """Whether the last line reports success."""
    return bool(re.search(_SUCCESS, output.rstrip()[-300:].rpartition("\n")[2]))


def _add_counts(found: Observation, output: str) -> None:
    """Read the summary of a test runner, type checker or linter. It overrides the role that the command suggested."""
    if tests := checks.read_tests(output):
        found.role, found.problems, found.total = "tests", tests.failed, tests.total
        found.failing = sorted(name[:200] for name in tests.failing)[:_MAX_FAILING]
    elif diagnostics := checks.read_diagnostics(output):
        worst = max(diagnostics, key=lambda one: one.errors)
        found.role, found.problems = _ROLE_OF_TOOL.get(worst.tool, "lint"), sum(one.errors for one in diagnostics)
        found.failing = sorted({f"{item.file}: {item.code or item.message}"[:200] for item in worst.items})[
            :_MAX_FAILING
        ]
    if found.problems is not None:
        found.is_sure, found.failed = True, found.failed or found.problems > 0
    elif found.role in CHECKS and found.role != "tests" and not output.strip():
        found.is_sure = True  # these say nothing when all is well


def _add_error(found: Observation, output: str, errors: list[str]) -> None:
    """Mark it as failed. With no error lines and no failing tests, the last lines stand for the error."""
    found.failed = True
    stated = errors or ([] if found.failing else fingerprints.ends(output).strip().split("\n")[-3:])
    found.error = digest(fingerprints.of_error(output, stated), *found.failing, str(found.problems))
    named = [line for line in stated if not line.startswith(("FAIL", "npm", "make"))] or stated
    found.error_line = named[-1][:1000] if named else ""


def _short(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _MAX_LABEL else text[: _MAX_LABEL - 1] + "…"
