"""`cortex check`: the verdict on a command or a file operation, running nothing."""

import codecs
import io
import json
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from cortex.cli.common import coloured, directory_option, json_option, print_json, project_root, start_directory, warn
from cortex.types import PASS, STRICTNESS, CortexError, Kind, Operation, Verdict
from cortex.util.terminal import one_line

if TYPE_CHECKING:
    from cortex.config.settings import Mode
    from cortex.policy.engine import PolicyEngine

_KINDS: dict[str, Kind] = {
    "Bash": "shell",
    "PowerShell": "shell",
    "Read": "read",
    "Write": "write",
    "Edit": "write",
    "Grep": "search",
    "Delete": "delete",
}


@click.command()
@click.argument("words", metavar="[COMMAND]", nargs=-1)
@click.option("--tool", metavar="NAME", help=f"One of {', '.join(_KINDS)} [Bash].")
@click.option("--paths", metavar="PATH...", multiple=True, help="The files that the tool is used on.")
@click.option("--batch", is_flag=True, help='Answer each {"command": ...} line on standard input with a JSON line.')
@json_option
@directory_option
def check(words: tuple[str, ...], tool: str | None, paths: tuple[str, ...], batch: bool, as_json: bool) -> int:
    """Explain the verdict on a command, running nothing.

    Quote the command, or put it after --. The exit code is 0 for pass and modify, and 1 for ask and deny.
    """
    from cortex.gate.restrictions import BOUNDARY_RULE
    from cortex.policy.engine import PolicyEngine

    if batch and (words or tool or paths):
        raise CortexError("--batch reads standard input, and takes no COMMAND, --tool or --paths")
    with PolicyEngine(project_root()) as engine:
        if batch:
            for number, line in enumerate(_input_lines(), 1):
                if line.strip():
                    print_json(_brief(_judge_line(engine, number, line)))
            _print_notices(engine)
            return 0
        kind = _kind(tool or "Bash")
        if kind == "shell":
            command = shlex.join(words) if len(words) > 1 else next(iter(words), None)
            verdict = _judge(engine, _in_dialect(_operation(engine, kind, command, paths), tool))
        else:
            verdict = _judge(engine, _operation(engine, kind, None, paths + words), tool)
        _print_notices(engine)
        if engine.settings.mode != "enforce" and verdict.action != "pass" and verdict.rules != (BOUNDARY_RULE,):
            click.echo(f"cortex: the mode is {engine.settings.mode}, so this verdict is not enforced", err=True)
    _explain(verdict, as_json)
    return 0 if verdict.action in ("pass", "modify") else 1


def _judge(engine: "PolicyEngine", op: Operation, tool: str | None = None) -> Verdict:
    """The verdict that a program's operation would get. In the mode `off`, the one that it would get in `observe`."""
    from cortex.gate.decision import decide
    from cortex.gate.restrictions import boundary

    if op.kind == "write" and op.paths == (os.devnull,):
        return PASS
    mode: Mode = "enforce" if engine.settings.mode == "enforce" else "observe"
    is_edit = (tool or "").capitalize() == "Edit"  # which also reads its file
    steps = [op, replace(op, kind="read")] if is_edit else [op]
    verdicts = [decide(step, engine.judge, mode, [boundary(engine.zones)]).observed for step in steps]
    return max(verdicts, key=lambda verdict: STRICTNESS[verdict.action])


def _kind(tool: str) -> Kind:
    for name, kind in _KINDS.items():
        if name.lower() == tool.lower():
            return kind
    raise CortexError(f"unknown tool {tool!r}; it must be one of {', '.join(_KINDS)}")


def _in_dialect(op: Operation, tool: str | None) -> Operation:
    return replace(op, dialect="powershell") if (tool or "").lower() == "powershell" else op


def _operation(engine: "PolicyEngine", kind: Kind, command: str | None, paths: Sequence[str]) -> Operation:
    if kind == "shell":
        if paths:
            raise CortexError("paths go with a file tool, as in: cortex check --tool Read --paths .env")
        if command is None:
            raise CortexError("give a command, as in: cortex check 'git push --force'")
        return Operation("shell", command=command, cwd=start_directory())
    if not paths or not all(paths):
        raise CortexError("give the files, as in: cortex check --tool Read --paths .env")
    located = [os.path.join(start_directory(), os.path.expanduser(path)) for path in paths]
    return engine.file_operation(kind, *located, recursive=kind == "delete" and any(map(os.path.isdir, located)))


def _input_lines() -> Iterator[str]:
    """A caller may wait for each answer before it sends the next line, so the input cannot be decoded as a whole."""
    stream = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115
    is_wide = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return io.TextIOWrapper(stream, "utf-16" if is_wide else "utf-8-sig", "replace")


def _judge_line(engine: "PolicyEngine", number: int, line: str) -> Verdict:
    """A bad line gets an answer too, so that answers and lines stay in step."""
    try:
        match json.loads(line):
            case {"tool": str(tool), "paths": list(paths)} if _kind(tool) != "shell":
                if not all(isinstance(path, str) for path in paths):
                    raise CortexError('"paths" must be a list of strings')
                return _judge(engine, _operation(engine, _kind(tool), None, paths), tool)
            case {"command": str(command), "tool": str(tool)}:
                return _judge(engine, _in_dialect(_operation(engine, "shell", command, ()), tool))
            case {"command": str(command)}:
                return _judge(engine, _operation(engine, "shell", command, ()))
            case _:
                raise CortexError('expected {"command": "..."} or {"tool": "Read", "paths": ["..."]}')
    except json.JSONDecodeError as error:
        return Verdict("deny", ("bad-input",), f"line {number}: not JSON: {error.msg} at column {error.colno}")
    except (CortexError, ValueError, OSError, RecursionError) as error:
        return Verdict("deny", ("bad-input",), f"line {number}: {error}")


def _brief(verdict: Verdict) -> dict[str, object]:
    return {"action": verdict.action, "rules": verdict.rules, "reason": verdict.reason}


def _explain(verdict: Verdict, as_json: bool) -> None:
    instead = verdict.operation.command or " ".join(verdict.operation.paths) if verdict.operation else ""
    details = {"matched": verdict.matched, "safer": verdict.safer, "instead": instead}
    if as_json:
        print_json(_brief(verdict) | details)
        return
    click.echo(coloured(verdict.action))
    for label, text in ({"rule": ", ".join(verdict.rules), "reason": verdict.reason} | details).items():
        if text:
            click.echo(f"  {label + ':':9}{one_line(text)}")


def _print_notices(engine: "PolicyEngine") -> None:
    for notice in engine.notices():
        warn(notice)
