"""Read what an instruction is about, such as "edit files in generated/", as the conditions of clauses.

Each function accounts for the whole of its text, or raises `NotUnderstoodError`.
"""

import os
import re
import shlex
from collections.abc import Sequence
from typing import Any

from cortex.reflexes.instructions import vocabulary as v

Conditions = dict[str, Any]  # the keys of a clause, less its action and description

# In a sentence, each span of code is one private character, so that no pattern can look inside it.
FIRST_CODE = 0xE000
CODE = "[\ue000-\uf8ff]"

_SEPARATOR = r",? (?:or|nor|and|and/or) |, | / "
_VERBS = {
    "write": r"(?:hand-?)?(?:edit|modify|modifie|chang|touch|alter|updat|overwrit|rewrit)(?:e|s|ing)?"
    r"|writ(?:e|ing) (?:to|in|into)|mak(?:e|ing) (?:any )?(?:changes|edits) (?:to|in)",
    "delete": r"(?:delet|remov)(?:e|ing)",
    "read": r"(?:read|open|view|cat)(?:ing)?|look(?:ing)? (?:at|in|into|inside)",
    "": r"access(?:ing)?",
}
_ANY_VERB = f"(?:{'|'.join(_VERBS.values())})"
_RUN = r"(?:run(?:ning)?|execut(?:e|ing)|invok(?:e|ing))"
_USE = r"(?:us(?:e|ing)|do(?:ing)?|pass(?:ing)?)"
_GIT_VERB = r"(?:git )?(?:force[- ]?push(?:ing|es)?|push(?:ing)?|commit(?:ting)?|amend(?:ing)?|rebas(?:e|ing))"
_BRANCH = rf"(?:origin/)?(?:main|master|develop|dev|trunk|production|staging|release|{CODE})"
_DEPENDENCIES = (
    r"(?:add|install|introduc)(?:e|ing)? (?:an? |any )?(?:new |additional )?(?:external |third-party )?"
    r"(?:dependenc(?:y|ies)|deps|packages?|librar(?:y|ies))"
)
_FILES = r"(?:any |all |the |these )*(?:(?:auto-?)?generated |vendored )?(?:files?|code|anything|everything|contents?)"
_KIND = r"(?:director(?:y|ies)|folders?|dirs?|files?)"
_INSTALLERS = ("npm install", "npm i", "pnpm install", "pnpm i", "bun install", "pip install", "pip3 install")
_ADDERS = ("npm", "pnpm", "yarn", "bun", "uv", "poetry", "pdm", "cargo", "bundle")
_FROM_MANIFEST = "!-r !--requirement !-e !--editable !--prefix !--filter !--omit !--include !--loglevel !--reporter"
_SYNONYMS = {
    "npm install": ("npm install", "npm i", "npm add"),
    "pnpm install": ("pnpm install", "pnpm i"),
    "pip": ("pip", "pip3"),
    "pip install": ("pip install", "pip3 install"),
}
_FLAG_SYNONYMS = {
    ("rm", "-r -f"): ["-r -f", "-R -f", "--recursive --force", "-r --force", "--recursive -f"],
    ("git add", "-A"): ["-A", "--all"],
    ("git commit", "--no-verify"): ["--no-verify", "-n"],
}


class NotUnderstoodError(Exception):
    """The text is not one of the known forms, or could mean more than one thing."""


class Reader:
    """Reads the activities of one passage. `codes` are its spans of code, and `root` is the project's directory."""

    def __init__(self, codes: Sequence[str], root: str) -> None:
        self._codes, self._root = codes, root

    def text(self, masked: str) -> str:
        """The text with its code put back, without backticks."""
        return re.sub(CODE, lambda found: self._codes[ord(found[0]) - FIRST_CODE], masked)

    def activities(self, text: str, *, may_lack_object: bool) -> list[Conditions]:
        """One activity, or several that each have a verb. Without `may_lack_object`, a bare "commit" is unclear."""
        try:
            return self._activity(text, may_lack_object)
        except NotUnderstoodError:
            parts = re.split(
                rf"(?i)(?:,? (?:or|nor) |, )(?={_ANY_VERB} |{_RUN} |{_USE} |{_GIT_VERB}|add|install)", text
            )
            if len(parts) == 1:
                raise
        # In "commit or edit .env", the file is the object of both verbs.
        may_lack_object &= not re.match(rf"(?i){_ANY_VERB} |.* (?:to|on) ", parts[-1])
        return [one for part in parts for one in self._activity(part, may_lack_object)]

    def _activity(self, text: str, may_lack_object: bool) -> list[Conditions]:
        is_direct = bool(re.search(rf"(?i)\b{v.BY_HAND}\b", text))
        text = re.sub(rf"(?i)\b{v.BY_HAND} | {v.BY_HAND}$", "", text)
        text = re.sub(r"(?i)^read (?:or|and) write (?!to )", "read or write to ", text)
        text = re.sub(r"(?i)^(?:skip|bypass) (?:the |git |pre-commit |commit )*hooks (?:with|using) ", "use ", text)
        if found := re.fullmatch(rf"(?i)({_ANY_VERB}(?:(?:{_SEPARATOR}|/){_ANY_VERB})*) (.+)", text):
            kinds = [kind for kind, verbs in _VERBS.items() if re.search(rf"(?i)\b(?:{verbs})\b", found[1])]
            kinds = [kind for kind in kinds if kind != "delete" or "write" not in kinds]
            paths = self.paths(found[2])
            if "" in kinds or {"read", "write"} <= set(kinds):
                return [{"path": paths}]
            return [{"path": paths, "access": kind} for kind in kinds]
        if re.fullmatch(f"(?i){_DEPENDENCIES}", text):
            globs = [f"{one} {before}[a-zA-Z@]*" for one in (*_INSTALLERS, "uv pip install") for before in ("", "-* ")]
            adding = [*(f"{program} add *" for program in _ADDERS), "go get *", "composer require *"]
            return [{"command": adding}, {"command": globs, "flags": _FROM_MANIFEST}]
        if git := self._git(text, may_lack_object):
            return git
        verb, rest = _split_verb(text)
        if not verb and not re.match(f"{CODE}|sudo$|git |rm -", rest):
            raise NotUnderstoodError
        # In "Never use `python`; use `uv run`", the other command shows what `python` is.
        is_run = bool(re.fullmatch(_RUN, verb)) or any(code.partition(" ")[0] in v.PROGRAMS for code in self._codes)
        commands = self.commands(rest, is_run=is_run, allows_unknown=bool(re.fullmatch(_RUN, verb)))
        return [one | via(words, v.RUNNERS if is_direct else ()) for words in commands for one in forbidding(words)]

    def _git(self, text: str, may_lack_object: bool) -> list[Conditions]:
        text = re.sub(r"(?i)^(?:mak(?:e|ing)|creat(?:e|ing)) (?:an? |any )?(?:git )?commits?\b", "commit", text)
        text = re.sub(r"(?i)^(?:us(?:e|ing)|do) (?:a )?(?=force[- ]push)| (?:to|on) any branch$", "", text)
        found = re.fullmatch(
            rf"(?i)({_GIT_VERB}(?:(?:{_SEPARATOR}|/){_GIT_VERB})*)( (?:any |your )?(?:changes|code|commits|anything))?"
            r"(?: (?:straight )?(?:to|on|onto|into) (?:the |a |any )?(?:(remote(?: repository)?|origin|github|git)"
            rf"|({_BRANCH}(?:(?:{_SEPARATOR}|/){_BRANCH})*)(?: branch(?:es)?)?))?",
            text,
        )
        if not found:
            return []
        names = re.split(f"{_SEPARATOR}|/", self.text(found[4]).replace("origin/", "")) if found[4] else []
        if any(not re.fullmatch(r"[\w-]+", name) for name in names):
            raise NotUnderstoodError
        branch = {"branch": [name.lower() if name.lower() in ("main", "master") else name for name in names]}
        conditions: list[Conditions] = []
        for verb in re.split(f"{_SEPARATOR}|/", found[1].lower()):
            verb = verb.removeprefix("git ")
            if verb.startswith("force"):
                conditions += forbidding(["git", "push", "--force"])
            elif verb.startswith("amend") and not names:
                conditions += forbidding(["git", "commit", "--amend"])
            elif verb.startswith("rebas") and not names:
                conditions += forbidding(["git", "rebase"])
            elif verb.startswith(("push", "commit")) and (names or found[2] or may_lack_object):
                conditions += forbidding(["git", "push" if verb[0] == "p" else "commit"])
            else:
                raise NotUnderstoodError
        return [one | branch if names else one for one in conditions]

    def commands(self, text: str, *, is_run: bool, allows_unknown: bool) -> list[list[str]]:
        """The words of each command in a list. `is_run` says that the context is about running programs."""
        text = re.sub(r"(?i)^(?:the|any|bare|plain|raw) | (?:commands?|cli|flags?|options?)$", "", text)
        items = re.split(_SEPARATOR, text)
        alternatives = rf"(?:[\w-]+|{CODE})(?:/(?:[\w-]+|{CODE}))+"  # as in npm/yarn
        items = [part for item in items for part in (item.split("/") if re.fullmatch(alternatives, item) else [item])]
        found = [self._words(item) for item in items]
        programs = {words[0] for words in found}
        is_tool = is_run or not programs.isdisjoint(v.PROGRAMS) or len(programs & v.TASK_RUNNERS) > 1
        for item, words in zip(items, found, strict=True):
            program, is_code = words[0], bool(re.fullmatch(CODE, item))
            is_script = bool(re.fullmatch(r"\./[\w./-]+|[\w./-]+\.sh", program))
            has_arguments = any(word in v.SUBCOMMANDS or word.startswith("-") for word in words[1:2])
            is_known = program in v.PROGRAMS or (program in v.AMBIGUOUS_PROGRAMS and (is_tool or has_arguments))
            # After "run", one unknown word may well be a package's script, such as `dev`.
            is_other = allows_unknown and is_code and len(words) > 1 and re.fullmatch(r"[a-z][\w./-]*", program)
            if not (is_known or is_script or is_other or words == ["--no-verify"]):
                raise NotUnderstoodError
        return found

    def _words(self, item: str) -> list[str]:
        text = self.text(item)
        if re.search(r"[|;&$`(){}=]|[<>]", re.sub(r"<[\w -]+>", "", text)):
            raise NotUnderstoodError
        try:
            words = shlex.split(re.sub(r"<[\w -]+>", "<>", text))
        except ValueError:
            raise NotUnderstoodError from None
        if words and not re.fullmatch(CODE, item):
            words[0] = words[0] if "/" in words[0] else words[0].lower()
            if not all(word in v.SUBCOMMANDS or re.match(r"--?\w|\w+:\w|/$", word) for word in words[1:]):
                raise NotUnderstoodError
        if not words:
            raise NotUnderstoodError
        return [v.SPELLINGS.get(words[0], words[0]), *words[1:]]

    def paths(self, text: str) -> list[str]:
        """A list of files, directories and globs, as globs in the syntax of .gitignore."""
        if re.fullmatch(r"(?i)(?:the |any )?lock ?files?", text):
            return list(v.LOCK_FILES)
        place = rf"(?:{_FILES} (?:(in|under|inside|within|below|of|from)(?: of)?|matching|named|ending (?:in|with)) )"
        globs, is_place = [], False
        for item in re.split(_SEPARATOR, text):
            found = re.fullmatch(
                rf"(?i){place}?(?:the |any |a )?(?:(?:auto-?)?generated )?({_KIND} )?(\S+)( {_KIND})?", item
            )
            if not found:
                raise NotUnderstoodError
            kind = (found[2] or found[4] or "").strip().lower()
            is_place = is_place or bool(found[1])
            name = self.text(found[3])
            is_suffix = kind == "files" or "ending" in item.lower()
            if is_suffix and re.fullmatch(r"(?:\.\w+)+", name):
                # ".env files" are a family of names, and ".lock files" have that extension.
                globs += (
                    [name, f"{name}.*", f"!{name}.example", f"!{name}.sample", f"!{name}.template"]
                    if name == ".env"
                    else [f"*{name}"]
                )
            else:
                is_named = found[3] != name or "/" in name or os.path.isdir(os.path.join(self._root, name))
                is_directory = kind.startswith(("dir", "folder")) or (is_place and is_named)
                # "The generated files in src/" may be only some of the files there.
                if re.search(r"(?i)(?:generated|vendored) \w+ ", item) and not re.search(
                    "gen|vendor|dist|build|[*]", name
                ):
                    raise NotUnderstoodError
                globs.append(self._glob(name, is_directory, is_code=found[3] != name))
        return globs

    def _glob(self, name: str, is_directory: bool, *, is_code: bool) -> str:
        """A name that exists at the top of the project means only that one. Any other may be at any depth."""
        if not re.fullmatch(r"[\w.*/@{},+-]+", name) or ".." in name or not name.strip("./*"):
            raise NotUnderstoodError
        relative = name.removeprefix("./").lstrip("/")
        exists = os.path.lexists(os.path.join(self._root, relative))
        base = os.path.basename(relative)
        has_extension = "." in base and base.rpartition(".")[2] in v.EXTENSIONS
        is_hidden = bool(re.match(rf"{v.HIDDEN_NAME}|\.\w.*/", relative))
        is_path = name.endswith("/") or has_extension or is_hidden or base in v.FILE_NAMES or is_directory
        is_path = is_path or ("*" in name and bool({"/", "."} & set(name))) or (is_code and "/" in name)
        is_foreign = name.startswith(("/", "@")) and not (exists or is_directory or name.endswith("/"))
        is_system = name.startswith("/") and not exists and os.path.isdir(f"/{relative.partition('/')[0]}")
        is_language = not exists and re.fullmatch(r"[A-Z]\w*\.js", name)
        if not (is_path or (exists and (is_code or "/" in name))) or is_foreign or is_system or is_language:
            raise NotUnderstoodError
        if exists or relative != name:
            return f"/{relative}"
        is_nested = "/" in relative.rstrip("/") and not relative.startswith("**")
        return f"**/{relative}" if is_nested else relative


def _split_verb(text: str) -> tuple[str, str]:
    found = re.fullmatch(rf"(?i)({_RUN}|{_USE})(?: or (?:{_RUN}|{_USE}))? (.+)", text)
    return (found[1].lower(), found[2]) if found else ("", text)


def forbidding(words: list[str]) -> list[Conditions]:
    """The conditions that match a command with any further arguments, and with its last flags in any order."""
    if words == ["--no-verify"]:
        return [*forbidding(["git", "commit", *words]), *forbidding(["git", "push", *words])]
    words = words[:-1] if words[-1] in ("...", "…") else words
    at = next((at for at, word in enumerate(words) if word.startswith("-")), len(words))
    if not all(re.fullmatch(r"--?[a-zA-Z][\w-]*", word) for word in words[at:]):
        at = len(words)
    start = " ".join("[!-]*" if word == "<>" else re.sub(r"[*?[]", r"[\g<0>]", word) for word in words[:at])
    starts = _SYNONYMS.get(start, (start, start[2:]) if start.startswith("./") else (start,))
    conditions: Conditions = {"command": [f"{one} *" for one in starts]}
    flags = " ".join(
        " ".join(f"-{c}" for c in word[1:]) if re.fullmatch(r"-\w{1,3}", word) else word for word in words[at:]
    )
    if start == "git push" and flags in ("--force", "-f"):
        return [conditions | {"flags": ["--force", "-f"]}, {"command": ["git push * +*"]}]
    return [conditions | {"flags": _FLAG_SYNONYMS.get((start, flags), [flags])} if flags else conditions]


def via(words: list[str], runners: Sequence[str]) -> Conditions:
    """The condition that lets a command pass if one of these programs runs it."""
    is_run_by_others = words[0] not in (*v.RIVALS, "pip", "git", "docker", "sudo")
    others = [runner for runner in runners if runner != words[0]]
    return {"exceptVia": others} if others and is_run_by_others else {}
