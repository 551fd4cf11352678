"""The public surface: what users may rely on, one line each in surface.txt. A line may be added, but never changed.

Each function in `PARTS` lists one part of the surface as it is now, and its name starts that part's lines. The default
values of settings are tuning, so they have a snapshot of their own, defaults.txt, which may be changed on purpose.

Run this file to add the lines of what has become public, and to write the snapshot anew.
"""

import dataclasses
import importlib
import inspect
import json
import os
import re
import tempfile
import typing
from pathlib import Path

import click
import pytest

import cortex
from cortex.agents import schema as agent_format
from cortex.cli import group
from cortex.config import loading, sources
from cortex.hooks import NAMES, adapter_for
from cortex.reflexes import catalogue
from cortex.result import Status
from cortex.server import protocol
from cortex.web import api, webhooks
from support import value
from surface_json import answer, ctx, output

PINNED = Path(__file__).with_name("surface.txt")
DEFAULTS = Path(__file__).with_name("defaults.txt")

# Annotations are left out: they name private aliases, and each Python prints them in its own way.
DESCRIBE = """
import inspect

def called(name, function):
    given = inspect.signature(function).parameters.values()
    plain = [one.replace(annotation=one.empty) for one in given if one.name != "self"]
    return f"{name}{inspect.Signature(plain)}"

def members(prefix, thing, hidden=()):
    for name in dir(thing):
        if not name.startswith("_") and name not in hidden:
            member = getattr(thing, name)
            yield called(f"{prefix}.{name}", member) if callable(member) else f"{prefix}.{name}"
"""

# It runs as a real program, and gets each result type by a real call.
IN_A_PROGRAM = """
given = {name: thing for name, thing in given.items() if name.isidentifier() and not name.startswith("_")}
import glob as glob_module  # its own names are the standard library's

lines = []
for name, thing in given.items():
    is_ours = name not in ("json", "os", "re", "sys", "Path", "inputs", "state", "tools")
    lines.append(called(name, thing) if is_ours and callable(thing) else name)
    if is_ours:
        lines += members(name, thing, glob_module.__all__ if name == "glob" else ())
lines += [called(f"tools.{name}", getattr(tools, name)) for name in ("search", "describe")]

write("a.txt", "needle")
git.add("a.txt")
job = sh.start("echo ready", name="job")
with transaction() as open_transaction:
    results = [open_transaction, fs.stat("a.txt"), grep("needle")[0], git.commit("First"), git.status(), job]
results += [job.wait(), sh("true"), sh("echo '1 passed in 0.1s'").tests]
write("a.py", "def f(): g(1)")
results += [outline("a.py")[0], search.code("g($A)")[0], refs("f")[0], rename("f", "h")]
results += [sh("echo 'FAILED t.py::t - no'; echo '1 failed in 0.1s'").tests.problems[0]]
results += [sys.modules["cortex_sdk.fetching"].Response("http://a/", 200, [], b"")]
for result in results:
    lines += members(type(result).__name__, result, dir(tuple) if isinstance(result, tuple) else ())

for kind, fail in ((Denied, lambda: read(".env")), (CommandFailed, lambda: sh("false", check=True))):
    try:
        fail()
    except kind as error:
        lines.append(f"{kind.__name__} is {kind.__base__.__name__}")
        lines += members(kind.__name__, error, dir(kind.__base__))

programs.save("one", "1", "One")
records = {"fabric.observe()": [fabric.observe("R", {}, 1) for _ in range(9)][0]}
records |= {"fabric.lookup()": fabric.lookup("R", {}), "programs.list()": programs.list()[0]}
lines + [f"{call}.{key}" for call, record in records.items() for key in record]
"""


def library():
    exec(DESCRIBE, helpers := {})
    for module in map(importlib.import_module, ("cortex", "cortex.fabric")):
        for short in module.__all__:
            name, thing = f"{module.__name__}.{short}", getattr(module, short)
            if not isinstance(thing, type):
                yield helpers["called"](name, thing)
            elif issubclass(thing, Exception):
                yield f"{name} is {thing.__base__.__name__}"
            else:
                yield from _class(name, thing, helpers)
    yield from (f"cortex.Result.status = {status}" for status in typing.get_args(Status))


def _class(name, kind, helpers):
    """Users make a Session or a Fabric. The other types are only handed to them, so those may gain fields anywhere."""
    fields = [one.name for one in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    fields = fields or getattr(kind, "_fields", getattr(kind, "__struct_fields__", ()))
    yield name if fields else helpers["called"](name, kind)
    yield from (f"{name}.{field}" for field in fields)
    yield from helpers["members"](name, kind, dir(tuple) if issubclass(kind, tuple) else ())
    yield from (f"{name}.{method}" for method in ("__enter__", "__aenter__") if hasattr(kind, method))
    if not fields:
        assigned = re.findall(r"\bself\.([a-z]\w*)\b(?![.(])", inspect.getsource(kind))
        yield from (f"{name}.{attribute}" for attribute in assigned if not hasattr(kind, attribute))


def program():
    with tempfile.TemporaryDirectory() as root:
        Path(root, ".env").write_text("A=1")
        with cortex.Session(root) as session:
            value(session, "git('init', '-q'); git('config', 'user.name', 'A'); git('config', 'user.email', 'a@b.c')")
            return value(session, f"given = dict(globals())\n{DESCRIBE}{IN_A_PROGRAM}")


def tool():
    yield from protocol.TOOL_NAMES
    definition = cortex.tool_schema("anthropic")
    schema = definition["input_schema"]
    for name, argument in schema["properties"].items():
        yield _marked(f"{definition['name']} {name}: {argument['type']}", required=name in schema["required"])


def command():
    """Hidden commands count too, since the settings that users have committed call them. `-C` has its own test."""
    for name, found in _commands():
        yield name
        arguments = [one for one in found.params if isinstance(one, click.Argument)]
        for one in found.params:
            if one in arguments:
                words = [f"argument {arguments.index(one) + 1}{'...' if one.nargs < 0 else ''}"]
            else:
                values = "" if one.is_flag else " VALUE" * one.nargs
                words = [flag + values for flag in (*one.opts, *one.secondary_opts) if flag != "-C"]
            for word in words:
                yield _marked(f"{name} {word}", required=one.required, repeatable=one.multiple)
                yield from (f"{name} {word} = {choice}" for choice in getattr(one.type, "choices", ()))


def _commands(found=group._cortex, name="cortex"):
    yield name, found
    if isinstance(found, click.Group):
        context = click.Context(found)
        for inner in found.list_commands(context):
            yield from _commands(found.get_command(context, inner), f"{name} {inner}")


def hook():
    return (f"{name} {one.event}" for name in NAMES for one in adapter_for(name).hooks)


def setting():
    for key, kind in sources.TYPES.items():
        yield key
        yield from (f"{key} = {choice}" for choice in _choices(kind))
    yield from (f"mcpServers.NAME.{key}" for key in typing.get_args(sources.TYPES["mcpServers"])[1].__struct_fields__)
    yield from (f"reflexkit.json {key}" for key in sources._REFLEXKIT_KEYS)


def rule():
    for reflex in catalogue.reflexes():
        yield reflex.name
        yield from (f"{reflex.name} {one.id}" for one in reflex.rules)


def agent(part=agent_format.Agent, place=""):
    fields = part.model_fields
    if len(tags := _choices(fields["type"].annotation) if "type" in fields else []) == 1:
        place = f"{place.removesuffix('.')}[{tags[0]}]."
    for name, field in fields.items():
        key = place + (field.alias or name)
        yield _marked(key, required=field.is_required() and key != "id")  # the directory's name gives an id
        yield from (f"{key} = {choice}" for choice in _choices(field.annotation))
        for inner in _within(field.annotation):
            if typing.get_origin(inner) is None and isinstance(inner, type) and issubclass(inner, agent_format.Part):
                yield from agent(inner, f"{key}.")


def route():
    """The pages' own addresses may change."""
    return (
        f"{method} {one.path}" for module in (api, webhooks) for one in module.router.routes for method in one.methods
    )


def _within(kind):
    return [kind, *(found for inner in typing.get_args(kind) for found in _within(inner))]


def _choices(kind):
    return [choice for one in _within(kind) if typing.get_origin(one) is typing.Literal for choice in one.__args__]


def _marked(line, **marks):
    return ", ".join([line, *(mark for mark, applies in marks.items() if applies)])


PARTS = (agent, answer, command, ctx, hook, library, output, program, route, rule, setting, tool)


def lines_of(part):
    return {f"{part.__name__}: {line}" for line in part()}


def extends(newer, pinned):
    """Whether a signature has only gained optional keyword arguments."""
    star = "" if "*" in pinned else r", \*"
    return pinned.endswith(")") and re.fullmatch(rf"{re.escape(pinned[:-1])}{star}(, \w+=[^,]+)+\)", newer)


@pytest.mark.parametrize("part", PARTS)
def test_the_surface_is_as_pinned(part):
    pinned = {line for line in PINNED.read_text().splitlines() if line.startswith(f"{part.__name__}: ")}
    found = lines_of(part)
    lost = [line for line in pinned - found if not any(extends(newer, line) for newer in found)]
    assert sorted(lost) == [], "these were public, and must stay as they were"
    assert sorted(found - pinned) == [], "make these private, or pin them for good: python tests/test_surface.py"


def test_every_command_takes_a_directory():
    assert [name for name, found in _commands() if not any(one.opts == ["-C"] for one in found.params)] == []


def defaults():
    return "".join(f"{key} = {json.dumps(loading._default(key))}\n" for key in sorted(sources.TYPES))


def test_the_defaults_are_as_in_the_snapshot():
    assert defaults() == DEFAULTS.read_text(), "if the change is meant, record it: python tests/test_surface.py"


def test_every_pinned_line_is_checked_and_in_order():
    lines = PINNED.read_text().splitlines()
    assert lines == sorted(set(lines))
    assert {line.partition(": ")[0] for line in lines} == {part.__name__ for part in PARTS}


if __name__ == "__main__":
    every = set(PINNED.read_text().splitlines())
    for part in PARTS:
        with tempfile.TemporaryDirectory() as home:
            os.environ.update(HOME=home, CORTEX_HOME=os.path.join(home, "cortex"))
            every |= lines_of(part)
    PINNED.write_text("".join(f"{line}\n" for line in sorted(every)))
    DEFAULTS.write_text(defaults())
