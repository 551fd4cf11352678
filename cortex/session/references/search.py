"""Find the references to a definition, with a language server or without, and rename them."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice

from cortex.code.languages import language_of
from cortex.code.references import leftovers, renaming
from cortex.code.references.by_syntax import Syntax
from cortex.code.references.hierarchy import Hierarchy
from cortex.code.references.linking import Evidence, link
from cortex.code.references.occurrence import SCRIPTS, Answers, Occurrence, Occurrences
from cortex.effects.language_servers.server import Place, Server
from cortex.session.handlers.context import Turn
from cortex.session.handlers.text_files import FileChange, write_all
from cortex.session.references.questions import Findings, Interview
from cortex.session.references.servers import NoServer, ServerTooSlow, with_server
from cortex.session.references.sources import Sources
from cortex.session.symbol_lookup import AmbiguousNameError, address_of, resolve
from cortex_prompts import abbreviate_list, render
from cortex_sdk import wire

_EDITS_SHOWN = 20


def find(turn: Turn, cwd: bytes, address: str) -> list[wire.ReferenceRow]:
    search = _Search(turn, cwd, address)
    certain, unsure = search.references(None)
    if unsure:
        turn.note(render("references.unsure", name=search.name, count=len(search.rows(unsure, False))))
    return sorted(search.rows(certain, True) + search.rows(unsure, False), key=lambda row: (*row[:2], not row[3]))


def rename(
    turn: Turn, cwd: bytes, address: str, new: str, with_unsure: bool
) -> tuple[dict[str, int], list[wire.ReferenceRow]]:
    """How many places changed in each file, and the unsure lines."""
    search = _Search(turn, cwd, address)
    old, target, sources = search.name, search.target, search.sources
    renaming.check_name(old, new, sources.language, target.is_member)
    if target.is_member and (old == "constructor" or (old.startswith("__") and old.endswith("__"))):
        raise ValueError(render("references.special", name=old))
    with_new_name = sources.occurrences(new)
    certain, unsure = search.references(with_new_name)
    search.check_rename(certain, with_new_name, new)
    assumed, unsure = (unsure, set()) if with_unsure else (set(), unsure)
    certain |= assumed
    changed = Occurrences(sorted(certain)).in_file
    changes = [
        FileChange(sources.files[path], renaming.renamed(sources.files[path].text, places, target, old, new))
        for path, places in changed.items()
    ]
    write_all(turn, changes)
    if assumed:
        lines = [f"{turn.zones.short(path)}:{line}" for path, line, _, _ in search.rows(assumed, False)]
        turn.note(render("references.assumed", count=len(assumed), places=abbreviate_list(lines, 4)))
    if unsure:
        # A note, so that it is seen even if the program drops the value.
        calls = list(islice(search.edits(unsure, changed, new), _EDITS_SHOWN + 1))
        calls[_EDITS_SHOWN:] = [render("references.more-unsure")] if calls[_EDITS_SHOWN:] else []
        turn.note(render("references.left", name=old, count=len(unsure), calls="\n".join(calls)))
    if mentions := search.mentions(changes, certain, unsure):
        turn.note(render("references.mentioned", name=old, places=abbreviate_list(mentions, 6)))
    return {path: len(places) for path, places in changed.items()}, search.rows(unsure, False)


class _Search:
    def __init__(self, turn: Turn, cwd: bytes, address: str) -> None:
        self._ambiguity: AmbiguousNameError | None = None
        try:
            found = resolve(turn, cwd, address)
        except AmbiguousNameError as error:
            # A method and its overrides are one thing, so their bare name will do. `references` checks that they are.
            if not all(one.kind == "method" for _, one in error.found):
                raise
            self._ambiguity, (path, first) = error, error.found[0]
            found = resolve(turn, cwd, address_of(cwd, path, first, with_line=True))
        file, definition = found.file, found.definition
        if language_of(file.path) is None:
            raise ValueError(render("references.language", file=file.name))
        self._turn, self.sources = turn, Sources(turn, file)
        if file.path not in self.sources.paths:
            raise ValueError(render("references.not-ours", file=file.name))
        self.name = file.text[definition.name_start : definition.name_end]
        self._found = self.sources.occurrences(self.name)
        if (target := self._found.at.get((file.path, definition.name_start))) is None:
            raise ValueError(render("references.unnamed", name=definition.name))
        if target.role == "use" and self.sources.language in ("java", "cpp") and target.owner == self.name:
            raise ValueError(render("references.constructor", name=self.name))
        self.target = target
        self._findings = Findings(Evidence({}))
        self._has_server = False

    def references(self, with_new_name: Occurrences | None) -> tuple[set[Occurrence], set[Occurrence]]:
        """The certain ones and the unsure ones. `with_new_name` is given for a rename."""
        turn, found, target, sources = self._turn, self._found, self.target, self.sources

        def ask(server: Server) -> Findings:
            interview = Interview(server, sources, found, self.name, self._library_declares)
            return interview.about(target, turn.zones.root, with_new_name)

        try:
            self._findings, self._has_server = with_server(turn, sources, target.path, ask), True
        except NoServer as error:
            if with_new_name and isinstance(error, ServerTooSlow):
                raise TimeoutError(render("references.try-again", why=error)) from None
            turn.note(render("references.by-syntax", why=error))
            if target.is_member and sources.language in (*SCRIPTS, "java"):
                syntax: Syntax = Hierarchy(found, sources.language, sources.occurrences, sources.headings)
            else:
                syntax = Syntax(found, sources.language)
            answers: Answers = {each: [*syntax.definitions(each)] for each in found.all}
            self._findings = Findings(Evidence(answers, syntax.relatives(target), syntax.may_be_related(target)))
        if count := self._findings.out_of_reach:
            turn.note(render("references.out-of-reach", name=self.name, count=count))
        certain, unsure = link(found, target, sources.language, self._findings.evidence)
        if self._ambiguity and any(
            found.at.get((path, one.name_start)) not in certain for path, one in self._ambiguity.found
        ):
            raise self._ambiguity
        return certain, unsure.union(sources.in_other_files(self.name))

    def mentions(self, changes: list[FileChange], renamed: set[Occurrence], unsure: set[Occurrence]) -> list[str]:
        """The lines of prose that keep the name after a rename. Code that keeps it is unsure, or is something else."""
        code = {each for each in self._found.all if each.role != "mention"} - renamed
        texts = {change.file.path: change.text or "" for change in changes}
        return self.sources.mentions(self.name, texts, {row[:2] for row in self.rows(code | unsure, False)})

    def check_rename(self, certain: set[Occurrence], with_new_name: Occurrences, new: str) -> None:
        """Raises ValueError if the rename would change what the code means."""
        found, language = self._found, self.sources.language
        if library := self._findings.library:
            message = render("references.overrides", name=self.name, file="/".join(library.split(os.sep)[-2:]))
            if language != "go":  # there, a method matches an interface whether or not it is meant to
                raise ValueError(render("references.not-renamed", why=message))
            self._turn.note(message)
        clash = self._findings.collision or renaming.collision(certain, found, with_new_name, self.target, language)
        if not (self._has_server and language == "python"):
            clash = clash or renaming.inherited_collision(certain, (*found.all, *with_new_name.all), with_new_name)
        if clash:
            [(path, line, text, _)] = self.rows([clash], True)
            place = f"{self._turn.zones.short(path)}:{line}"
            raise ValueError(render("references.collision", new=new, place=place, text=text.strip()[:100]))

    def rows(self, places: Iterable[Occurrence], is_certain: bool) -> list[wire.ReferenceRow]:
        """One for each line."""
        lines = sorted({(each.path, self.sources.lines(each.path).position(each.start)[0]) for each in places})
        return [(path, line + 1, self.sources.lines(path).line(line), is_certain) for path, line in lines]

    def edits(self, unsure: set[Occurrence], changed: dict[str, list[Occurrence]], new: str) -> Iterator[str]:
        """Calls of `edit` that would rename the unsure places, now that the others have changed."""
        old, target = self.name, self.target
        for path, places in Occurrences(sorted(unsure)).in_file.items():
            done = changed.get(path, [])
            text = renaming.renamed(self.sources.files[path].text, done, target, old, new)
            growth = [(each.start, len(renaming.spelling(each, target, old, new)) - len(old)) for each in done]
            spellings = {}
            for place in places:
                moved = sum(size for start, size in growth if start < place.start)
                spellings[place.start + moved] = renaming.spelling(place, target, old, new)
            for before, after, lines in leftovers.replacements(text, spellings, old):
                arguments = f"{self._turn.zones.short(path)!r}, {before!r}, {after!r}"
                numbers = abbreviate_list(list(map(str, dict.fromkeys(lines))), 8)
                yield f"edit({arguments}{', all=True' if lines[1:] else ''})  # line {numbers}"

    def _library_declares(self, place: Place, name: str) -> bool:
        function, turn = "cortex.code.references.scanning:declares_member", self._turn
        return bool(turn.parsers.call(function, (place.path, place.line, name), turn.raise_if_over))
