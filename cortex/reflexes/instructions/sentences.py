"""Split a passage into sentences, and compile each that is an unconditional instruction of a known form."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from cortex.reflexes.instructions import vocabulary as v
from cortex.reflexes.instructions.activities import (
    CODE,
    FIRST_CODE,
    Conditions,
    NotUnderstoodError,
    Reader,
    forbidding,
)

_MAX_SENTENCE = 400  # characters. It also bounds the time that the patterns take
_MAX_CODES = 6000
_SPAN = r"""(`+)([^`]{1,300})\1|(?<!\w)["“'‘]([\w./*-][^"“”'‘’`\n]{0,40})["”'’](?!\w)"""  # noqa: RUF001
_EMPHASIS = r"(?s)(?<![\w/*])(\*\*\*|\*\*|__|\*|_)(?![\s/*_])(.{1,400}?)(?<!\s)\1(?![\w/*]|\.\w)"
_CONTINUED = r"(?i)(?:[,(]|\b(?:in|or|and|not|the|to|of|use|run|than|with|for|on|under|you|must|should|never))$"
_NEW_LINE = r"[^\w\s(\ue000-\uf8ff]|[A-Z][a-z']+\b(?![./]\w)|(?:NEVER|ALWAYS|DO|DON'T|[A-Z]+:)"
_BREAK = (
    r";\s|\s(?:-{1,2}|→|->)\s|\s?[—\N{EN DASH}]\s?|,\s|:\s|\s(?=\()|\s(?=because |since |and (?:never|do not|don't) )"
)
_INSTEAD = r"(?:,? (?:and |but )?(?:not|never|instead of|rather than|in place of)(?: use| run)?)"
_THEM = (
    rf"(?: (?:it|them|(?:this|that|these|those|the|its)(?: files?| directory| folder| contents)?))?(?: {v.BY_HAND})?"
)
_ADVICE = r"(?i)(?:always |only )?use \S+"
_NEW_FILE = r"(?i)\b(?:create|add|write|make|generate) (?:a )?new\b"
_GENERATED = r"(?:auto-?|automatically |machine-|code-)?generated"


class Passage(NamedTuple):
    """A paragraph or an item of a list, in Markdown."""

    text: str
    line: int = 1
    above: tuple[str, ...] = ()  # its headings, then the lines that introduce it; the nearest is last
    below: tuple[str, ...] = ()  # its own items, and the passage that follows it
    is_item: bool = False


class Instruction(NamedTuple):
    text: str
    line: int
    clauses: list[Conditions]  # each with its `action`; empty if the sentence was not understood


def compile_sentences(text: str, root: str) -> list[Conditions]:
    """The clauses for an item of `abide.yaml`. There are none unless each instruction in it is understood."""
    found = list(instructions(Passage(text), root))
    return [clause for one in found for clause in one.clauses] if all(one.clauses for one in found) else []


def instructions(passage: Passage, root: str) -> Iterator[Instruction]:
    """The sentences of a passage that tell the agent to do something, understood or not."""
    codes: list[str] = []
    sentences = list(_sentences(_masked(passage.text, codes), passage.line))
    reader, own_codes = Reader(codes, root), codes.copy()
    above = [_trimmed(" ".join(_masked(text, codes).split())) for text in passage.above]
    below = [_masked(text, codes) for text in passage.below]
    prefix = _prefix(above[-1]) if above and passage.is_item else ""
    limits = above[:-1] if prefix else above
    is_limited = any(re.search(v.LIMITED, re.sub(v.UNLIMITED, "", text.lower())) for text in limits)
    is_limited |= any(re.match(v.EXCEPTION, text.lower()) for text in (*below, *(text for text, _ in sentences[1:])))
    is_disapproved = bool(above and re.search(v.DISAPPROVAL, above[-1].lower()))
    for at, (text, line) in enumerate(sentences):
        earlier = sentences[at - 1][0] if at else ""
        is_crossed_out = bool(re.match(r"\W*[❌✗✘🚫⛔]", text))
        start = "" if at or re.search(rf"(?i)\b(?:{v.NEVER}|{v.ASK} before)\b", text) else prefix
        is_alone = not (earlier or (above and not prefix and re.search(rf"{CODE}|[./]\w", above[-1])))
        grammar = _Grammar(reader, own_codes, is_alone, may_recommend=not (is_disapproved or is_crossed_out))
        readings = [(text, f"{start} {_trimmed(text)}" if start else _trimmed(text))]
        if earlier:
            readings.append((f"{earlier} {text}", f"{_trimmed(earlier)}; {_trimmed(text)}"))
        clauses: list[Conditions] = []
        for number, (whole, reading) in enumerate(readings if not is_limited and len(text) <= _MAX_SENTENCE else ()):
            try:
                clauses = grammar.generated(reading) if number else grammar.sentence(reading)
            except NotUnderstoodError:
                continue
            text = whole
            break
        # "Do not edit migrations/. Create a new one" is about the files that exist, which no clause can express.
        if any("path" in clause for clause in clauses) and any(re.search(_NEW_FILE, one) for one, _ in sentences[at:]):
            clauses = []
        if clauses or start or re.search(v.INSTRUCTION, text.lower()):
            shown = f"{start}: {text}" if start else text
            yield Instruction(reader.text(re.sub(CODE, r"`\g<0>`", shown)), line, clauses)
        # What follows "If the build fails, ..." in the same paragraph is under that condition too.
        opening = re.sub(v.UNLIMITED, "", _trimmed(text).lower())
        is_limited |= bool(re.match(r"(?:if|when|while|during|for|in|inside|on)\b", opening))


def _masked(markdown: str, codes: list[str]) -> str:
    """Plain text in which each span of code, or short quotation, is one character. They are added to `codes`."""

    def mask(found: re.Match[str]) -> str:
        if len(codes) >= _MAX_CODES:
            return "?"
        codes.append(" ".join((found[2] or found[3]).split()))
        return chr(FIRST_CODE + len(codes) - 1)

    text = re.sub(_SPAN, mask, re.sub(CODE, "?", markdown)).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    text = re.sub(r"\[([^\[\]]{1,200})\]\([^()\s]{0,300}\)", r"\1", text)
    text = re.sub(r"^\[(?:[ xX]|![A-Z]+)\]", "", text)
    for _ in range(2):  # emphasis may be nested
        text = re.sub(_EMPHASIS, r"\2", text)
    return re.sub(r"\\([*_])", r"\1", text)


def _sentences(text: str, first_line: int) -> Iterator[tuple[str, int]]:
    """Each sentence and its line. A line without a full stop ends one too, if the next starts like a sentence."""
    words: list[str] = []
    start = first_line
    for number, line in enumerate(text.split("\n"), first_line):
        if (
            words
            and re.match(_NEW_LINE, line.lstrip())
            and not re.search(_CONTINUED, words[-1])
            and words[-1][-1] != ":"
        ):
            yield " ".join(words), start
            words = []
        for word in line.split():
            start = start if words else number
            words.append(word)
            if re.search(r"[^.][.!?]\)?$", word) and not re.search(r"(?i)\b(?:e\.g|i\.e|etc|vs)\.$", word):
                yield " ".join(words), start
                words = []
    if words:
        yield " ".join(words), start


def _trimmed(text: str) -> str:
    """Without the symbols before a sentence, and the punctuation after it."""
    text = re.sub(r"(?: [\u2600-\u27bf\U0001f300-\U0001faff]\ufe0f?){1,4}$", "", text)
    return re.sub(r"^[^\w.*/(\ue000-\uf8ff~\"-]+|(?<=[^\s.])[.!:;]{1,3}[^\w)\ue000-\uf8ff]{0,4}$", "", text).strip()


def _prefix(heading: str) -> str:
    """What each item of a list stands for under a heading such as "Never" or "Do not edit these files"."""
    text = re.sub(rf"^{v.LABEL}: ", "", heading.lower())
    filler = r"(?: (?:any of )?(?:these|this|the following)(?: things| files| directories| paths| commands)?)?"
    if re.fullmatch(
        rf"(?:always |you must )?{v.ASK}(?: before(?: you| doing)?{filler})?|(?:requires?|needs?) {v.APPROVAL}", text
    ):
        return "Ask before"
    if re.fullmatch(
        r"(?:don'?ts|do nots|(?:strictly )?(?:forbidden|prohibited|not allowed)(?: actions| operations)?)", text
    ):
        return "Never"
    if re.fullmatch(r"(?:forbidden|prohibited|banned) commands", text):
        return "Never run"
    if re.fullmatch(r"(?:protected|read-only|off-limits) (?:files|paths|directories)", text):
        return "Never edit"
    found = re.fullmatch(
        rf"(?:(?:things|what|files|commands) (?:to )?)?{v.SUBJECT}(?:{v.NEVER}|not)(?: to)?"
        rf"(?: do| (run|use|edit|modify|touch|change|read|delete))?{filler}(?: {v.BY_HAND})?",
        text,
    )
    return f"Never {found[1] or ''}".strip() if found else ""


class _Grammar:
    """The forms of a sentence. Each method gives clauses, or raises `NotUnderstoodError`."""

    def __init__(self, reader: Reader, codes: list[str], is_alone: bool, *, may_recommend: bool) -> None:
        """`is_alone` says that no earlier text can be the object of a bare "Do not commit"."""
        self._reader, self._codes = reader, codes
        self._is_alone, self._may_recommend = is_alone, may_recommend

    def sentence(self, text: str) -> list[Conditions]:
        while label := re.match(rf"(?i)({v.LABEL})(?::|!| [-—]) ", text):
            text = _trimmed(text[label.end() :])
            self._is_alone &= not re.search(r"(?i)secret|generated|lock|migration|dependenc|packages", label[1])
        text = re.sub(rf"(?i)^({v.NEVER}(?: \w+)?):", r"\1", re.sub(rf"(?i)^{v.HERE}, ", "", text))
        text = re.sub(rf"(?i) \(((?:not|never|instead of|rather than|or) [^()]+|{v.BY_HAND})\)", r" \1", text)
        text = re.sub(rf"(?i)(?<=ripgrep) \((?:rg|{CODE})\)", "", text)
        try:
            return self.generated(text)
        except NotUnderstoodError:
            return self._with_remarks(text)

    def generated(self, text: str) -> list[Conditions]:
        """A file that is said to be generated and not to be edited, or to be read-only."""
        found = re.fullmatch(
            rf"(?i)(.+?)(?: is | are |: | ?[-—] | \()(?:an? )?(?:(read-only)|(?:{_GENERATED}|vendored|build)"
            rf"(?:(?: code| files?| output| directory| automatically)?(?: (?:by|from|via|with) [^,;]+?)?)"
            rf"(?:[,;:]| ?[-—]+| \(| and| so)+ ?(?:so )?{v.SUBJECT}{v.NEVER} (?:{v.BY_HAND} )?(?:be )?(?:hand-)?"
            rf"(?:edit|modify|modified|change|touch)(?:e?d)?{_THEM})\)?(?:(?:{_BREAK})(.+))?",
            text,
        )
        if not found or re.search(v.CONDITION, text.lower()) or (found[3] and not _is_remark(found[3], "")):
            raise NotUnderstoodError
        return [{"action": "deny", "path": self._reader.paths(found[1]), "access": "write"}]

    def _with_remarks(self, text: str) -> list[Conditions]:
        """An instruction, which may be followed by others, or by a remark that does not narrow it."""
        breaks = [(found.start(), found.end()) for found in re.finditer(f"(?i){_BREAK}", text)][:12]
        for end, start in reversed([*breaks, (len(text), len(text))]):
            try:
                clauses = self._instruction(text[:end])
            except NotUnderstoodError:
                continue
            if not (rest := re.sub(r"(?i)^and |^\((.*)\)$", r"\1", text[start:].strip())):
                return clauses
            if re.search(v.CONDITION, rest.lower()) and not re.match(rf"(?i)(?:always )?{v.ASK} before", rest):
                break
            # In "Never use npm; use pnpm", the second half forbids nothing more.
            if re.fullmatch(rf"{_ADVICE}(?: instead| only)?", rest):
                return clauses
            try:
                more = self._with_remarks(rest)
            except NotUnderstoodError:
                if _is_remark(rest, text[end : start + 1]):
                    return clauses
                break
            return more if re.fullmatch(_ADVICE, text[:end]) else clauses + [one for one in more if one not in clauses]
        raise NotUnderstoodError

    def _instruction(self, text: str) -> list[Conditions]:
        text = re.sub(rf"(?i)(?:,? {v.EMPHASIS})+(?= {v.BY_HAND}$|$)", "", re.sub(rf"(?i)^{v.SUBJECT}", "", text))
        asking = (
            re.fullmatch(rf"(?i)(?:must |should )?(?:always )?{v.ASK} before (?:you )?(.+)", text)
            or re.fullmatch(rf"(?i){v.NEVER} (.+?),? {v.WITHOUT_ASKING}", text)
            or re.fullmatch(rf"(?i)(.+) (?:requires?|needs?) {v.APPROVAL}", text)
        )
        if asking:
            return self._clauses("ask", self._reader.activities(asking[1], may_lack_object=True))
        if found := re.fullmatch(rf"(?i){v.NEVER} (.+?)( {v.FOR_PACKAGES})?", text):
            activities = self._reader.activities(found[1], may_lack_object=self._is_alone)
            if found[2] and any(glob.count(" ") > 1 for one in activities for glob in one.get("command", ())):
                raise NotUnderstoodError  # a subcommand has other uses
            return self._clauses("deny", activities)
        if found := re.fullmatch(
            rf"(?i)(.+) {v.NEVER} be (?:{v.BY_HAND} )?(?:edited|modified|changed|touched){_THEM}", text
        ):
            return self._clauses("deny", [{"path": self._reader.paths(found[1]), "access": "write"}])
        if found := re.fullmatch(r"(?i)no (force[- ]?push(?:es|ing)?.*)|no direct (push|commit)(?:e?s)?( to .+)", text):
            activity = found[1] or found[2] + found[3]
            return self._clauses("deny", self._reader.activities(activity, may_lack_object=False))
        if not self._may_recommend:
            raise NotUnderstoodError
        return self._choice(re.sub(rf"(?i),? (?:{v.FOR_PACKAGES}|{v.HERE}|exclusively|only)\b", "", text))

    def _choice(self, text: str) -> list[Conditions]:
        """The forms "use X, not Y" and, where X is a package manager, "always use X"."""
        found = re.fullmatch(
            rf"(?i)(?:must |should )?(?:always |only )?(use|run|this (?:project|repo|repository|monorepo) uses"
            r"|(?:the |our )?package manager is) (.+?)"
            rf"(?:{_INSTEAD} (.+?)( {v.BY_HAND})?)?",
            text,
        )
        if not found:
            raise NotUnderstoodError
        is_run = found[1].lower() == "run"
        if not found[3]:
            if found[1].lower() != "use" or not (rivals := v.RIVALS.get(self._reader.text(found[2]).lower())):
                raise NotUnderstoodError
            globs = [glob for rival in rivals for glob in forbidding(rival.split())[0]["command"]]
            return self._clauses("deny", [{"command": globs}])
        # Read as one list, a program on either side shows that the other side is one too.
        count = len(self._reader.commands(found[2], is_run=True, allows_unknown=False))
        unwanted = re.sub(rf"(?i)(?: {v.BY_HAND})?{_INSTEAD} ", ", ", found[3])
        commands = self._reader.commands(f"{found[2]}, {unwanted}", is_run=is_run, allows_unknown=False)
        conditions = [one for words in commands[count:] for one in forbidding(words)]
        return self._clauses("deny", conditions, commands[:count])

    def _clauses(self, action: str, found: list[Conditions], wanted: list[list[str]] | None = None) -> list[Conditions]:
        """Add the action. No clause may stop a command that the same passage recommends."""
        mentioned = [*(wanted or []), *(re.sub(r"<[\w -]+>", "<>", code).split() for code in self._codes if code)]
        clauses: list[Conditions] = []
        for conditions in found:
            globs = conditions.get("command", [])
            for words in mentioned if globs and "branch" not in conditions else ():
                if words not in (wanted or []) and _is_named(words, found):
                    continue
                line = " ".join([os.path.basename(words[0]), *words[1:], ""])
                needed = [flags.split() for flags in conditions.get("flags", [""])]
                if any(fnmatchcase(line, glob) for glob in globs) and any(set(one) <= set(words) for one in needed):
                    raise NotUnderstoodError
                if runner := _runner(words, globs[0].split()[0]):
                    conditions = conditions | {"exceptVia": sorted({*conditions.get("exceptVia", ()), runner})}
            if clauses and conditions.keys() == {"command"} == clauses[-1].keys() - {"action"}:
                clauses[-1]["command"] = [*clauses[-1]["command"], *globs]
            else:
                clauses.append({"action": action, **conditions})
        return clauses


def _is_named(words: list[str], found: list[Conditions]) -> bool:
    """Whether a command is one of those that the conditions were made from."""
    own = forbidding(words)[0]
    return any(
        set(own["command"]) <= set(one.get("command", ())) and own.get("flags") == one.get("flags") for one in found
    )


def _runner(wanted: list[str], program: str) -> str:
    """The program through which a recommended command runs a forbidden one, as `uv run` does with `python`."""
    runner = re.sub(r"^python[\d.]*$", "python", os.path.basename(wanted[0]))
    is_general = (
        runner in v.RUNNERS and wanted[1:] in ([], ["run"], ["exec"]) and program not in (*v.RIVALS, "pip", "npx")
    )
    return (
        runner
        if runner != program and (is_general or (program in wanted[1:] and runner in (*v.RUNNERS, "docker")))
        else ""
    )


def _is_remark(text: str, separator: str) -> bool:
    """Whether the rest of a sentence explains the instruction before it, and does not limit it."""
    text = text.lower().lstrip("( ")
    if re.search(rf"{v.CONDITION}|(?<![\w-])(?:only|may)\b", text):
        return False
    if separator.startswith(","):  # a list may go on here, as in "never push, open a pull request or deploy"
        return bool(re.match(rf"{v.REMARK}(?!.*(?:,| or ))", text))
    return bool(re.match(f"{v.REMARK}|{v.STATEMENT}", text))
