"""Saved programs, which a program runs by name with `programs.run`.

A saved program is a row of the fabric with the type C, the features {"program": name}, its code as the response, and a
description. A project may also commit programs as files in `.reflex/programs`. A file gets a row, without a
description, once it has run. If both have a name, the saved one is used.
"""

import contextlib
import os
import re
from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple

from cortex.fabric import canonical_json
from cortex.fabric.fabric import Fabric, table_of
from cortex.fabric.strength import UNTRIED, Reflex, is_failing
from cortex_prompts import render

DIRECTORY = os.path.join(".reflex", "programs")
_NAME = r"\w[\w.-]{0,63}"
_INPUT = r"""\binputs(?:\[|\.get\()\s*["']([\w-]{1,60})["']"""
_LONGEST_DESCRIPTION = 300
_LARGEST_FILE = 1 << 20
_OFFERED = 5


class Program(NamedTuple):
    """A program that can be run by name."""

    name: str
    code: str
    description: str
    origin: str  # saved, imported or file
    record: Reflex | None  # its hits and misses; a file has none until it has run

    @property
    def strength(self) -> float:
        return self.record.strength if self.record else UNTRIED

    @property
    def inputs(self) -> list[str]:
        """The keys of `inputs` that the code appears to read."""
        return list(dict.fromkeys(re.findall(_INPUT, self.code)))

    def summary(self) -> dict[str, Any]:
        """Its entry in `programs.list()`."""
        hits, misses = (self.record.hits, self.record.misses) if self.record else (0, 0)
        about = {"name": self.name, "description": self.description, "inputs": self.inputs}
        return about | {"strength": self.strength, "hits": hits, "misses": misses}


class SavedPrograms:
    """The programs of one project. Methods raise FabricError, and ValueError for a name that is not valid."""

    def __init__(self, fabric: Fabric, root: str) -> None:
        self._table, self._directory = table_of(fabric), os.path.join(root, DIRECTORY)

    def save(self, name: str, code: str, description: str, *, imported: bool = False) -> None:
        """Save a program. The same code again keeps its hits and misses; other code replaces it, and has none."""
        check_name(name)

        def work(_: object) -> None:
            number = self._table.add("C", {"program": name}, code, imported=imported)
            self._table.rows(
                "DELETE FROM reflexes WHERE trigger_hash = ? AND id != ?",
                (canonical_json.trigger_of("C", {"program": name}), number),
            )
            self._table.rows(
                "UPDATE reflexes SET description = ?, imported = ?, last_used = ? WHERE id = ?",
                (_one_line(description), imported, self._table.clock(), number),
            )

        self._table.database.run(work, write=True)

    def find(self, name: str) -> Program | None:
        check_name(name)
        saved = self._saved("AND trigger_hash = ?", canonical_json.trigger_of("C", {"program": name}))
        return saved[0] if saved else self._from_file(name)

    def saved(self) -> list[Program]:
        """The programs in the fabric, without the files."""
        return self._saved("")

    def all(self) -> list[Program]:
        """Saved programs and files, the strongest first."""
        found = {program.name: program for program in self.saved()}
        with contextlib.suppress(OSError):
            for name, suffix in map(os.path.splitext, os.listdir(self._directory)):
                is_new = suffix == ".py" and name not in found and is_name(name)
                if is_new and (program := self._from_file(name)):
                    found[name] = program
        return sorted(
            found.values(),
            key=lambda program: (-program.strength, not (program.record and program.record.hits), program.name),
        )

    def count(self, program: Program, success: bool) -> None:
        """Count the outcome of one run."""

        def work(_: object) -> None:
            record = program.record
            number = record.id if record else self._table.add("C", {"program": program.name}, program.code)
            self._table.count(number, success)

        self._table.database.run(work, write=True)

    def offer(self, is_fit: Callable[[Program], bool]) -> list[str]:
        """A notice that names the strongest fit programs, for a session's first result. Empty if there is none."""
        programs = self.all()
        if not (offered := list(islice(filter(is_fit, filter(_is_worth_offering, programs)), _OFFERED))):
            return []
        lines = [
            render(
                "fabric.offer",
                arguments=", ".join([f'"{program.name}"', *(f"{name}=..." for name in program.inputs[:8])]),
                description=program.description,
            ).removesuffix("  # ")
            for program in offered
        ]
        if len(programs) > len(offered):
            lines.append(render("fabric.more_offered", count=len(programs) - len(offered)))
        return [render("fabric.offered", programs="\n".join(lines))]

    def _saved(self, and_condition: str, *values: object) -> list[Program]:
        condition = f"description IS NOT NULL {and_condition}"

        def work(_: object) -> list[Program]:
            rows = self._table.rows(f"SELECT id, description, imported FROM reflexes WHERE {condition}", values)
            about = {number: (text, "imported" if imported else "saved") for number, text, imported in rows}
            records = [record for record in self._table.select(condition, values) if record.id in about]
            return [Program(one.features["program"], one.response, *about[one.id], one) for one in records]

        return self._table.database.run(work)

    def _from_file(self, name: str) -> Program | None:
        """Read a committed program. Links are refused, since a cloned repository could point one at a secret."""
        path = os.path.join(self._directory, f"{name}.py")
        try:
            if os.path.realpath(path) != path or not os.path.isfile(path) or os.path.getsize(path) > _LARGEST_FILE:
                return None
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(os.open(path, flags), encoding="utf-8-sig") as file:
                code = file.read(_LARGEST_FILE)
        except (OSError, UnicodeError):
            return None
        record = next((one for one in self._table.rivals("C", {"program": name}) if one.response == code), None)
        return Program(name, code, _one_line(code[2:].partition("\n")[0]) if code[:2] == "# " else "", "file", record)


def as_file(program: Program) -> str:
    """The text to commit, with the description as a comment on its first line."""
    heading = f"# {program.description}\n" if program.description and program.origin != "file" else ""
    return heading + program.code.rstrip("\n") + "\n"


def is_name(name: str) -> bool:
    return bool(re.fullmatch(_NAME, name))


def check_name(name: str) -> None:
    if not is_name(name):
        raise ValueError(render("fabric.bad_name", name=repr(name[:100])))


def _is_worth_offering(program: Program) -> bool:
    """Not if it keeps failing. An imported program or a file must also have worked in this project."""
    if not (record := program.record):
        return False
    return not is_failing(record) and (program.origin == "saved" or record.hits > 0)


def _one_line(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text.split())))[:_LONGEST_DESCRIPTION]
