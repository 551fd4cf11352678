"""What a language server knows about a name's occurrences, completed where servers fall short.

A server's own list of references cannot tell a use of something else from a use that it did not understand. So each
occurrence is asked for its definition instead.
"""

import os
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from cortex.code.references.by_syntax import Syntax
from cortex.code.references.linking import Evidence, are_stub_twins
from cortex.code.references.occurrence import SCRIPTS, Answers, Occurrence, Occurrences
from cortex.effects.language_servers.server import Location, Place, Question, Server
from cortex.session.references.sources import Sources

_LIBRARY_DIRECTORIES = ("/node_modules/", "/site-packages/")


class Findings(NamedTuple):
    evidence: Evidence
    library: str = ""  # a file outside the project that declares what the target overrides
    collision: Occurrence | None = None  # a member with the new name in a related class
    out_of_reach: int = 0  # references in files of the workspace that may not be shown or changed


class Interview:
    """The questions about one target. `library_declares` says whether the class at a place has a member of a name."""

    def __init__(
        self,
        server: Server,
        sources: Sources,
        found: Occurrences,
        name: str,
        library_declares: Callable[[Place, str], bool],
    ) -> None:
        self._server, self._sources, self._found, self._name = server, sources, found, name
        self._library_declares = library_declares
        self._bases = cache(server.bases)
        self._real_path = cache(os.path.realpath)

    def about(self, target: Occurrence, workspace: str, with_new_name: Occurrences | None) -> Findings:
        for path in (*self._found.in_file, *(with_new_name.in_file if with_new_name else ())):
            self._server.open(path, self._sources.lines(path).text)
        [locations] = self._ask("references", [target])
        findings = Findings(Evidence({}))
        if target.is_member and self._sources.language == "python":
            findings = self._python_overrides(target, with_new_name)
        elif target.is_member:
            findings = self._overrides(target, locations, workspace)
        elsewhere = [self._real_path(each.start.path) for each in locations if self._occurrence(each) is None]
        hidden = [path for path in elsewhere if path not in self._sources.paths and not _is_library(path, workspace)]
        answers = self._answers(target, {found for each in locations if (found := self._occurrence(each))})
        return findings._replace(evidence=findings.evidence._replace(answers=answers), out_of_reach=len(hidden))

    def _answers(self, target: Occurrence, referring: set[Occurrence]) -> Answers:
        language = self._sources.language
        syntax = Syntax(self._found, language)
        answers: Answers = {each: [*syntax.definitions(each)] for each in self._found.all}
        # TypeScript looks through a variable to its value, but a bare name must follow the variable.
        asked = [each for each in self._found.all if not (language in SCRIPTS and each.role == "use" and answers[each])]
        for place, locations in zip(asked, self._ask("definition", asked), strict=True):
            definitions = [found for each in locations if (found := self._occurrence(each)) != place]
            in_project = [self._real_path(each.start.path) in self._sources.paths for each in locations]
            if any(definitions):
                # What else it names in the project is a constructor or the like, under another name.
                answers[place] = [each for each in definitions if each or not all(in_project)]
            elif any(in_project) and definitions and place in referring:
                answers[place] = [target]
            elif definitions and not (answers[place] and place.source and all(in_project)):
                answers[place] = definitions
        return answers

    def _overrides(self, target: Occurrence, locations: list[Location], workspace: str) -> Findings:
        """TypeScript lists the declarations that belong together as references; Go and Rust as implementations."""
        is_script = self._sources.language in SCRIPTS
        questions: tuple[Question, ...] = ("references",) if is_script else ("implementation", "declaration")
        shorthands = [found for each in locations if (found := self._occurrence(each)) and found.shorthand]
        relatives, library = [target], ""
        for member in relatives:  # the list grows during the loop
            for location in (each for question in questions for each in self._ask(question, [member])[0]):
                found, path = self._occurrence(location), self._real_path(location.start.path)
                if found and found.is_member and found not in relatives:
                    relatives.append(found)
                elif found and found.shorthand:
                    shorthands.append(found)
                elif _is_library(path, workspace):
                    library = path
        # Nothing shows which prototype inherits from which.
        on_prototypes = [each for each in self._found.members if each.is_on_prototype]
        doubtful = on_prototypes if target in on_prototypes else []
        return Findings(Evidence({}, [*relatives, *shorthands], doubtful), library)

    def _python_overrides(self, target: Occurrence, with_new_name: Occurrences | None) -> Findings:
        """Two members belong together if some class has both of their classes among its ancestors."""
        by_class: dict[Place, list[Occurrence]] = {}
        for member in self._found.members:
            by_class.setdefault(self._place(member.path, member.owner_start), []).append(member)
        # ty's search for subclasses reads every installed package, so look upwards from each class that could matter.
        others = with_new_name.members if with_new_name else []
        lowest = [*by_class, *(self._place(each.path, each.owner_start) for each in others)]
        if len(by_class) > 1 or with_new_name:
            lowest += [self._place(*where) for where in self._sources.classes_with_several_bases()]
        ancestors = {place: self._ancestors(place) for place in lowest}
        declaring, related = [self._place(target.path, target.owner_start)], set[Place]()
        is_mangled = self._name.startswith("__") and not self._name.endswith("__")
        for place in [] if is_mangled else declaring:  # the list grows during the loop
            related.update(*(found for found in ancestors.values() if place in found))
            related.update(other for other in by_class if are_stub_twins(by_class[other][0], by_class[place][0]))
            declaring += related.intersection(by_class).difference(declaring)
        relatives = [member for place in declaring for member in by_class[place]]
        libraries = sorted(place for place in related if place.path not in self._sources.paths)
        library = next((place.path for place in libraries if self._library_declares(place, self._name)), "")
        collision = next((each for each in others if self._place(each.path, each.owner_start) in related), None)
        # A class can implement a protocol without naming it.
        protocols = [each for each in self._found.members if "Protocol" in each.bases]
        doubtful = self._found.members if set(protocols) & set(relatives) else protocols
        # A base that could not be resolved may still be one of these classes.
        owners = {member.owner for member in relatives}
        orphans = [members for place, members in by_class.items() if not ancestors[place] & by_class.keys() - {place}]
        lost = [member for members in orphans for member in members if owners.intersection(member.bases)]
        return Findings(Evidence({}, relatives, [*doubtful, *([] if is_mangled else lost)]), library, collision)

    def _ancestors(self, start: Place) -> set[Place]:
        """A class and all its bases."""
        found = [start]
        for place in found:  # the list grows during the loop
            found += {base._replace(path=self._real_path(base.path)) for base in self._bases(place)}.difference(found)
        return set(found)

    def _ask(self, question: Question, places: list[Occurrence]) -> list[list[Location]]:
        return self._server.ask(question, [self._place(each.path, each.start) for each in places])

    def _place(self, path: str, offset: int) -> Place:
        return Place(path, *self._sources.lines(path).position(offset))

    def _occurrence(self, location: Location) -> Occurrence | None:
        """The one at either end of a location, which may span all of `self.x` or of `x as y`."""
        path = self._real_path(location.start.path)
        if path not in self._found.in_file:
            return None
        start, end = (self._sources.lines(path).offset(place.line, place.column) for place in location)
        is_short = location.start.line == location.end.line and end > start
        at = self._found.at
        return (at.get((path, end - len(self._name))) or at.get((path, start))) if is_short else None


def _is_library(path: str, workspace: str) -> bool:
    return not path.startswith(os.path.join(workspace, "")) or any(part in path for part in _LIBRARY_DIRECTORIES)
