"""Match calls against the `when` patterns of the built-in rules. A pattern looks like this:

    git branch -d|--delete -f|--force !--dry-run

The first word names the program, and `|` separates alternatives. A word with a leading dash is a flag that must be
there, anywhere; after `!`, it must not. The other words are globs for the leading operands, in order. `...` skips any
number of operands, and `$` means that no more follow. The program `./*` is any other that is run by its path.
The program `*` is any that may be the client of a service (see `programs`). It counts only if no other rule fires on
the call, and there the rule's test alone decides.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import translate
from functools import cache

from msgspec import Struct

from cortex.reflexes.rule import Rule
from cortex.reflexes.shell.model import Call, is_glob
from cortex.reflexes.shell.options import flag_set
from cortex.reflexes.shell.programs import DATABASE_CLIENTS, may_be_client

_DRY_RUN_FLAGS = flag_set(
    "--help -help --dry-run -dry-run --dryrun -dryrun --dry_run --dryRun --DryRun --dry --noop --no-op --no-act "
    "--what-if --whatif -WhatIf --pretend --simulate --preview-only"
)


class _Pattern(Struct):
    """A `when` pattern without its program."""

    words: list[str | Callable[[str], object]]  # `...`, `$`, or a test for one operand
    needed: list[list[str]]  # one flag of each list must be present
    barred: list[str]


class RuleIndex:
    """Rules by the program that they concern, so that a call is tested against only a few."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        # Each has its pattern, and the words of which one must be an argument, if the pattern starts with plain ones.
        self._by_program: dict[str, list[tuple[Rule, str, list[str]]]] = {}
        for rule in rules:
            for pattern in rule.when:
                programs, _, rest = pattern.partition(" ")
                first = rest.partition(" ")[0]
                entry = rule, rest, first.split("|") if first[:1].isalpha() and not is_glob(first) else []
                for program in programs.split("|"):
                    self._by_program.setdefault(program, []).append(entry)

    def matching(self, call: Call) -> Iterator[Rule]:
        """The rules whose pattern and test both match a call."""
        candidates = self._by_program.get(call.name) or (self._by_program.get("./*") if "/" in call.program else None)
        may_guess = not call.is_wrapper and may_be_client(call.name) and call.name not in DATABASE_CLIENTS
        if not (candidates or may_guess) or is_dry_run(call):
            return
        lacks_all = set(call.args).isdisjoint
        for rule, pattern, words in candidates or ():
            if not (words and lacks_all(words)) and _matches(compiled := _compiled(pattern), call):
                if compiled.barred and call.has(*compiled.barred):
                    may_guess = False  # the rule knows this form to be harmless
                elif rule.test is None or rule.test(call):
                    may_guess = False
                    yield rule
        for rule, _, _ in self._by_program.get("*", ()) if may_guess else ():
            if rule.test and rule.test(call):
                yield rule
                return


def is_dry_run(call: Call) -> bool:
    """Whether the call only shows help, or what it would do."""
    if call.name in ("sudo", "doas", "su", "pkexec"):
        return call.args in (["--help"], ["-h"], ["--version"], ["-V"])
    options = call.options
    if not _DRY_RUN_FLAGS.isdisjoint(options.flags):
        return not any(value in ("none", "false") for value in options.of(*_DRY_RUN_FLAGS))
    if call.name in ("aws", "gcloud"):
        return "help" in (*call.args[:1], *call.args[-1:])
    return (call.args[-1:] == ["-h"] and call.name != "shutdown") or call.args == ["--version"]


def _matches(compiled: _Pattern, call: Call) -> bool:
    """Whether the call has the pattern's operands and needed flags."""
    options = call.options
    operands = options.operands
    at = 0
    skipping = False
    for word in compiled.words:
        if word == "...":
            skipping = True
        elif isinstance(word, str):
            if at < len(operands):
                return False
        else:
            while at < len(operands) and not word(operands[at]):
                if not skipping and at not in options.doubtful:
                    return False
                at += 1
            if at == len(operands):
                return False
            at += 1
            skipping = False
    return all(options.has(*flags) for flags in compiled.needed)


@cache
def _compiled(pattern: str) -> _Pattern:
    words: list[str | Callable[[str], object]] = []
    needed, barred = [], []
    for word in pattern.split():
        choices = word.removeprefix("!").split("|")
        if word[0] == "!":
            barred += choices
        elif word[0] == "-":
            needed.append(choices)
        elif word in ("...", "$"):
            words.append(word)
        elif "*" in word or "?" in word:
            words.append(re.compile("|".join(map(translate, choices))).match)
        else:
            words.append(frozenset(choices).__contains__)
    return _Pattern(words, needed, barred)
