"""Which classes of JavaScript, TypeScript and Java inherit from which, as far as scopes and imports prove it."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from cortex.code.references.by_syntax import Syntax
from cortex.code.references.occurrence import SCRIPTS, Occurrence, Occurrences

Class = tuple[str, int]  # its file, and the `owner_start` of its members


class Heading(NamedTuple):
    start: int  # the `owner_start` of the class's members
    variable: int  # where the A is in `const A = class {}`, or -1
    bases: list[tuple[str, int]]  # each name and its offset; the name is empty for an expression such as `mixin(A)`


class Hierarchy(Syntax):
    """Adds what inheritance shows. `occurrences` finds another name, and `headings` gives the classes of a file."""

    def __init__(
        self,
        found: Occurrences,
        language: str,
        occurrences: Callable[[str], Occurrences],
        headings: Callable[[str], list[Heading]],
    ) -> None:
        super().__init__(found, language)
        self._syntax_of = cache(lambda name: Syntax(occurrences(name), language))
        self._headings, self._bases = cache(headings), cache(self._find_bases)
        self._inheritable: dict[Class | None, list[Occurrence]] = {}
        for member in found.members:
            if not member.is_private:
                self._inheritable.setdefault(_class_of(member), []).append(member)

    def definitions(self, place: Occurrence) -> list[Occurrence]:
        is_super = place.role == "access" and place.receiver == "super"
        own = [] if is_super else super().definitions(place)
        is_on_this = place.role == "access" and place.receiver == "self"
        if own or not (is_super or is_on_this or (place.role == "use" and self._language == "java")):
            return own
        ancestors = self._ancestors(place)[1:] if self._inheritable else []
        return next((self._inheritable[each] for each in ancestors if each in self._inheritable), [])

    def relatives(self, target: Occurrence) -> list[Occurrence]:
        """What a member overrides, and what overrides any of those."""
        candidates = [each for each in self.found.members if self._can_override(each)]
        related = [target] if target in candidates else []
        for member in related:  # the list grows during the loop
            related += [each for each in candidates if each not in related and self._are_in_line(each, member)]
        return related

    def may_be_related(self, target: Occurrence) -> list[Occurrence]:
        related = self.relatives(target)
        is_open = any(map(self._is_open, related))
        doubtful = [
            each
            for each in super().may_be_related(target)
            if related and self._can_override(each) and (is_open or self._is_open(each))
        ]
        if self._language not in SCRIPTS:
            return doubtful
        # Any object can fit an interface without naming it, and nothing shows which prototype inherits from which.
        if any(each.in_interface for each in related):
            return [*self.found.members, *(each for each in self.found.all if each.shorthand == "object")]
        return doubtful + [each for each in self.found.members if each.in_interface or each.is_on_prototype]

    def _can_override(self, member: Occurrence) -> bool:
        return not member.is_private and (self._language != "java" or member.kind == "function")

    def _are_in_line(self, one: Occurrence, other: Occurrence) -> bool:
        if min(one.owner_start, other.owner_start) < 0:
            return False
        return _class_of(one) in self._ancestors(other) or _class_of(other) in self._ancestors(one)

    def _is_open(self, member: Occurrence) -> bool:
        """Whether something that is not known here may relate it to a member of another class."""
        return member.in_interface or member.owner_start < 0 or None in self._ancestors(member)

    def _ancestors(self, place: Occurrence) -> list[Class | None]:
        """The class around a place and then its bases, nearest first. None is a base that could not be resolved."""
        found: list[Class | None] = [_class_of(place)]
        for each in found if place.bases else ():  # the list grows during the loop
            found += [base for base in (self._bases(each) if each else ()) if base not in found]
        return found

    def _find_bases(self, of: Class) -> list[Class | None]:
        path, start = of
        bases = (base for heading in self._headings(path) if heading.start == start for base in heading.bases)
        return [self._class_named(name, path, offset) if name else None for name, offset in bases]

    def _class_named(self, name: str, path: str, offset: int) -> Class | None:
        """Follows imports and exports for as long as each leads to just one place."""
        syntax = self._syntax_of(name)
        found, seen = syntax.found, set()
        place = found.at.get((path, offset))
        while place and place not in seen:
            seen.add(place)
            for heading in self._headings(place.path) if place.role == "declaration" else ():
                if place.start in (heading.start, heading.variable):
                    return place.path, heading.start
            following = syntax.definitions(place)
            if not following and place.role == "use" and self._language == "java":  # a class nested beside it
                members = (each for each in found.members if each.path == place.path)
                following = [each for each in members if each.scope[0] <= place.start < each.scope[1]]
            place = following[0] if len(following) == 1 else found.at.get((place.path, place.value))
        return None


def _class_of(place: Occurrence) -> Class:
    return place.path, place.owner_start
