"""Sort a name's occurrences into those that certainly mean one definition, those that may, and the rest.

The certain ones are found by growth: start with the definition and its overrides, and add each occurrence that is
defined only by what is there already, until none is left. That follows chains of imports and exports.
"""

import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

from cortex.code.references.occurrence import FILE_SCOPE, SCRIPTS, Answers, Occurrence, Occurrences


class Evidence(NamedTuple):
    answers: Answers
    relatives: Iterable[Occurrence] = ()  # overrides and the like, which must have the same name as the target
    may_be_related: Iterable[Occurrence] = ()


class References(NamedTuple):
    certain: set[Occurrence]
    unsure: set[Occurrence]


def link(found: Occurrences, target: Occurrence, language: str, evidence: Evidence) -> References:
    linker = _Linker(found, target, language, evidence.answers)
    for each in (target, *evidence.relatives):
        linker.add(each)
    _grow(linker.certain, found.all, linker.is_certain, linker.add)
    linker.unsure.update(set(evidence.may_be_related) - linker.certain)
    _grow(
        linker.unsure, [each for each in found.all if each not in linker.certain], linker.is_unsure, linker.unsure.add
    )
    return References(linker.certain, linker.unsure)


def keeps_old_name(place: Occurrence, target: Occurrence) -> bool:
    """Whether it is a shorthand such as `{x}`, which is both a key and a variable, and only one of them is renamed."""
    if target.is_member and place.shorthand:
        return not place.is_export
    return place.shorthand == "object" and not place.is_export


def _grow(
    chosen: set[Occurrence],
    candidates: list[Occurrence],
    belongs: Callable[[Occurrence], bool],
    add: Callable[[Occurrence], None],
) -> None:
    size = -1
    while size < len(chosen):
        size = len(chosen)
        for each in candidates:
            if each not in chosen and belongs(each):
                add(each)


class _Linker:
    def __init__(self, found: Occurrences, target: Occurrence, language: str, answers: Answers) -> None:
        self.certain: set[Occurrence] = set()
        self.unsure: set[Occurrence] = set()
        self._found, self._target, self._language, self._answers = found, target, language, answers
        self._is_dynamic = language == "python" or language in SCRIPTS
        self._is_local = self._is_dynamic and target.binds and target.scope != FILE_SCOPE
        self._renamed: set[Occurrence] = set()  # the certain ones whose own uses must follow

    def add(self, place: Occurrence) -> None:
        if place in self.certain:
            return
        self.certain.add(place)
        if not keeps_old_name(place, self._target):
            self._renamed.add(place)
            for twin in self._twins(place):
                self.add(twin)

    def is_certain(self, place: Occurrence) -> bool:
        if value := self._paired_value(place):
            return value in self._renamed
        if place.is_member and not self._target.is_member:
            return False
        definitions = self._definitions(place)
        return bool(definitions) and all(each in self._renamed for each in definitions)

    def is_unsure(self, place: Occurrence) -> bool:
        target = self._target
        if target.is_member and place.role == "use" and self._language in SCRIPTS:
            return False
        if definitions := self._definitions(place):
            return any(each in self._renamed or each in self.unsure for each in definitions)
        if place.is_member:  # `int Cart::total() {...}` goes with its declaration in the class
            return self._language == "cpp" and not self.unsure.isdisjoint(self._found.members_of(place))
        if place.role == "declaration":
            is_fixture_use = target.kind == "fixture" and place.kind == "parameter"
            return is_fixture_use or (place.shorthand == "pattern" and not self._is_local)
        if place.role == "use":
            return not (target.is_member and self._is_dynamic)
        if place.role == "keyword":
            return target.is_member and target.kind != "function"
        if place.role == "import":
            return bool(place.source) and not self._is_local and (not target.is_member or bool(place.shorthand))
        if self._language == "c" and place.role == "access":
            return target.is_member
        return place.role != "mention" and not self._is_local

    def _definitions(self, place: Occurrence) -> list[Occurrence | None]:
        definitions = [each for each in self._answers.get(place, ()) if each != place]
        if self._language == "rust" and place.shorthand and self._target.is_member:  # both a field and a variable
            return [each for each in definitions if not each or each.is_member]
        if self._language not in SCRIPTS or place.role == "use":
            return definitions
        # For a call, TypeScript adds the function that is called to the property or variable that holds it.
        known = [each for each in definitions if each]
        properties = [each for each in known if each.is_member or (each.shorthand == "object" and not each.is_export)]
        if self._target.is_member and properties and all(each in self.certain for each in properties):
            return [self._target]
        return [*(properties or known)] or definitions

    def _paired_value(self, key: Occurrence) -> Occurrence | None:
        """In `exports.x = x` and `x = function x`, the two names are meant to be the same."""
        value = self._found.at.get((key.path, key.value))
        return value if value and (key.is_export or (value.binds and self._target == value)) else None

    def _twins(self, place: Occurrence) -> Iterable[Occurrence]:
        """Declarations of the very same thing: setters, overloads, later assignments, and those of a stub file."""
        found = self._found
        if (value := found.at.get((place.path, place.value))) and (value.binds or place.is_export):
            yield value
            yield from found.bindings(value.path, value.start)
        if place.is_member and self._language not in ("go", "rust"):
            yield from (each for each in found.members_of(place) if self._is_dynamic or each.kind == place.kind)
        if place.binds and (self._is_dynamic or place.kind == "static"):
            yield from (each for each in found.same_variable(place) if each.role == "declaration")
        for path in _stub_partners(place.path):
            yield from (each for each in found.in_file.get(path, ()) if are_stub_twins(place, each))


def are_stub_twins(one: Occurrence, other: Occurrence) -> bool:
    """Whether they declare the same thing in `a.py` and `a.pyi`, or in `a.js` and `a.d.ts`."""
    are_public = all(
        each.role == "declaration" and (each.is_member or each.scope == FILE_SCOPE) for each in (one, other)
    )
    return are_public and one.owner == other.owner and other.path in _stub_partners(one.path)


def _stub_partners(path: str) -> tuple[str, ...]:
    stem, suffix = os.path.splitext(path)
    if suffix in (".py", ".pyi"):
        return (stem + (".pyi" if suffix == ".py" else ".py"),)
    if stem.endswith(".d"):
        return (stem[:-2] + suffix.replace("t", "j"),)
    return (f"{stem}.d{suffix.replace('j', 't')}",) if suffix in (".js", ".mjs", ".cjs") else ()
