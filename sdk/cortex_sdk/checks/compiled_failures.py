"""Read why tests failed from the reports of `cargo test`, nextest and `go test`, and why they did not compile."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator

from cortex_sdk.checks.failures import Failure, Frame, blocks, tidied
from cortex_sdk.checks.scanning import lines

_PANIC = (
    r" *+thread '(?P<thread>.+?)'(?: \(\d+\))? panicked at (?:'(?P<old>.*)', )?"
    r"(?P<file>.+):(?P<line>\d+):(?P<column>\d+):?"
    r"(?P<said>(?:\n(?! *(?:note: |stack backtrace:|thread '|test .+ \.\.\. |error: |failures:|---- )).+)*+)"
    r"(?P<stack>\n *stack backtrace:(?:\n +(?:\d+: |at ).+)*+)?"
)


def _cargo(text: str, names: list[str]) -> Iterator[Failure]:
    explained = set()
    for found, report, span in blocks(r"---- (.+) stdout ----", r"failures:\n|successes:\n", text):
        name = re.sub(r" \(line \d+\)", "", found[1])
        if name not in names:  # --show-output lists the tests that passed in the same way
            continue
        if panics := list(lines(_PANIC, f"{report}\n")):
            # A test that joins a thread panics after the thread did.
            failure = _panic(name, panics[-1])
            failure.origin = _panic(name, panics[0]) if len(panics) > 1 else None
            printed = re.sub(r"Test executable failed.*|\nstd(?:out|err):", "", report[: panics[0].start()])
            failure.printed = tidied(printed.split("\n"))
        else:
            places = re.findall(r"(?:--> | at )(\S+\.rs):(\d+)", report)
            failure = Failure(name, tidied(report.split("\n")), [Frame(file, int(line)) for file, line in places[:1]])
        if example := re.fullmatch(r"(\S+) - .*\(line (\d+)\).*", found[1]):
            # A panic in the example itself has a line number from the program that rustdoc made of it.
            if panics and panics[-1]["thread"] == "main" and panics[-1]["column"] == "1":
                failure.frames = []
            failure.frames.append(Frame(example[1], int(example[2])))
        failure.span = span
        explained.add(name)
        yield failure
    examples = [name for name in names if " - " in name and name not in explained]
    for panic in lines(_PANIC, text):  # with --nocapture, and from nextest
        if panic["thread"] in names and panic["thread"] not in explained:
            yield _panic(panic["thread"], panic)
        elif panic["thread"] == "main" and len(examples) == 1:
            yield Failure(examples.pop(), _panic("", panic).message, span=panic.span())
    unbuilt = next((name for name in names if name.endswith(")")), "")
    for error in lines(r"(error(?:\[\w+\])?: .+)\n +--> (.+):(\d+):\d+((?:\n.+)*+)", text) if unbuilt else ():
        labels = re.findall(r"(?m)^ +\|[ |_-]*\^+[ -]*(\w.*)|^ *(?:= )?((?:help|note): .+)", error[4])
        message = tidied([error[1], *map("".join, labels)])
        yield Failure(unbuilt, message, [Frame(error[2], int(error[3]))], error.span(), is_part=True)


def _panic(name: str, panic: re.Match[str]) -> Failure:
    stack = re.findall(r"\d+: (.+)\n +at (.+):(\d+):\d+", panic["stack"] or "")
    frames = [Frame(file, int(line)) for function, file, line in stack if not function.endswith("{{closure}}")]
    message = tidied((panic["old"] or panic["said"]).split("\n"))
    return Failure(name, message, [Frame(panic["file"], int(panic["line"])), *frames], panic.span())


_GO_TEST = r" *(?:=== (?:RUN|CONT|NAME|PAUSE) +|--- (FAIL|PASS|SKIP): )(\S+).*"
_GO_STACK = r"\n(\S+?)\((?:[^()\n]*)\)\n\t(.+\.go):(\d+)"


def _go(text: str, names: list[str]) -> Iterator[Failure]:
    if '"Action":"' in text:
        for failure in _go(_output_of_events(text), names):
            failure.span = (0, 0)
            yield failure
        return
    wanted, start = set(names), 0
    for end in lines(r"(?:ok  |FAIL)[ \t]+(\S+)[ \t].*", text):
        yield from _go_package(text, start, end.start(), end[1], wanted)
        start = end.end()
    yield from _go_package(text, start, len(text), "", wanted)
    for found, report, span in blocks(r"# (\S+)(?: \[(\S+?)(?:\.test)?\])?(?:\n# \[.+\])?", r"(?!\S+\.go:\d|\t)", text):
        name = next((name for name in (found[2], found[1]) if name in wanted), found[1])
        for file, line, said in re.findall(r"\n(\S+\.go):(\d+):(?:\d+:)? (.+(?:\n\t.+)*)", report):
            yield Failure(name, said, [Frame(file, int(line))], span, is_part=True)


def _go_package(text: str, start: int, end: int, package: str, names: set[str]) -> Iterator[Failure]:
    """The failures in one package's output. A log line has only a file's name, so the package is put before it."""
    part = text[start:end] + "\n"
    crash = re.search(r"\n((?:panic|fatal error): .+(?:\n.+)*)", part)
    logs: defaultdict[str, str] = defaultdict(str)
    failed = []
    for found, log, (first, last) in blocks(_GO_TEST, r"(?:panic|fatal error): |(?:FAIL|PASS)\n", part):
        if found[2].startswith("Example") and found[1]:
            logs[found[2]] += log
        elif found[2] in names:
            logs[found[2]] += "".join(re.findall(r"\n {4}.*", log))
        if found[1] == "FAIL" and found[2] in names:
            failed.append(found[2])
        if found[1] and found[2].startswith("Example"):
            yield Failure("", span=(start + first, start + last))
    crashed = (failed[-1] if failed and "test timed out" not in crash[1] else package) if crash else None
    for name in failed:
        if name != crashed:
            places = re.findall(r"\n +(\S+\.go):(\d+): ", logs[name])
            frames = [
                Frame(file if file[0] == "/" else f"{package}/{file}".lstrip("/"), int(at)) for file, at in places
            ]
            said = re.sub(r"\n +(?:\S+\.go:\d+: |\t(?:Error Trace|Test): .*)?\s*?", "\n", logs[name])
            yield Failure(name, tidied(row.strip() for row in said.split("\n")), frames, is_logged=True)
    if crash:
        stack = re.findall(_GO_STACK, part[crash.start() :])
        frames = [Frame(file, int(at), function.rpartition("/")[2].partition(".")[2]) for function, file, at in stack]
        said = re.sub(r" \[recovered.*\]|\n\tpanic: .*|\n\[signal .*", "", crash[1])
        yield Failure(crashed or "panic", said, frames, (start + crash.start(), end))


def _output_of_events(text: str) -> str:
    """What `go test -json` would have printed without that flag, one package after another."""
    packages: defaultdict[str, list[str]] = defaultdict(list)
    for line in lines(r'\{.*"Output":.*\}', text):
        try:
            event = json.loads(line[0])
            packages[str(event.get("Package"))].append(str(event["Output"]))
        except (ValueError, KeyError, RecursionError):
            continue
    return "\n" + "".join(map("".join, packages.values())).replace('"Action":"', "")


READERS = {"cargo": _cargo, "go": _go}
