"""What a command line that printed test results asks to see. This only shapes a display, and judges nothing."""

import os
import re
import shlex
from itertools import pairwise
from typing import Literal, NamedTuple

_LOOKS = r"cat|head|tail|less|[ef]?grep|rg|ag|sed|awk|git|gh|ls|find|diff|jq|echo|printf|curl|wget|cut|sort|nl|bat|tac"
_SILENT = r"cd|pushd|popd|export|unset|source|\.|set|exit|true|:|mkdir|rm|cp|mv|touch|chmod|sleep|ulimit"
_PREFIX = r"\w+=.*|env|time|timeout|nice|exec|command|[\d.]+[smh]?|-.*"
_RUNNER = (
    r"py\.?test|unittest|jest|vitest|_?mocha|tape?|tox|nox|nextest|nyc|c8|--test|(?:run[_-]?)?tests?(?:[:_.-].*)?"
    r"|.*[._-](?:test|spec)s?\.\w+"
)
_TASK_RUNNER = r"make|just|npm|pnpm|yarn|task|hatch|pdm|poe"
_PREPARATION = r"install|ci|build|sync|compile|generate"
_ASKING = (
    r"-[qvx]*s[qvx]*|--capture=(?:no|tee-sys)|--no-?capture|--show-output|--durations.*|-r[a-zA-Z]*[APsx][a-zA-Z]*"
    r"|--cov(?:erage|-report.*|=.*)?|-cover|-bench.*|--setup-(?:show|plan|only)|--log-cli-level.*|.*[:-]cov(?:erage)?"
)
_DETAILED = r"--(?:showlocals|full-trace|collect-only|co|list(?:Tests)?|fixtures|pdb)|-l|-list"
_DIRECTORY_FLAGS = ("cd", "pushd", "-C", "--prefix", "--cwd", "--dir", "--directory", "--root", "--rootDir")


class Request(NamedTuple):
    """`wants` is "tests" for a test run and nothing else, "more" where other output counts too, "file" for `cat`
    alone, and "all" where the command only shows other text, or picks its lines itself."""

    wants: Literal["tests", "more", "file", "all"]
    is_cut: bool  # by `head` or `tail`
    directories: list[str]  # those that it changes to, the last first


def read(command: object, cwd: str) -> Request:
    pipelines = _pipelines(command)
    directories = [cwd]
    kinds = []
    for first, *filters in pipelines:
        for flag, value in pairwise(first):
            if flag in _DIRECTORY_FLAGS:
                directories.insert(0, os.path.normpath(os.path.join(directories[0], value)))
        picks_lines = any(words[0] not in ("head", "tail", "tee", "cat") for words in filters)
        kinds.append("look" if picks_lines else _kind(first))
    is_cut = any(words[0] in ("head", "tail") for pipeline in pipelines for words in pipeline[1:])
    found = set(kinds) - {"silent"}
    if found == {"file"} and not is_cut:
        return Request("file", is_cut, directories)
    if "detail" in found or (found and found <= {"look", "file"}):
        return Request("all", is_cut, directories)
    return Request("tests" if found - {"preparation"} == {"tests"} else "more", is_cut, directories)


def _kind(words: list[str]) -> str:
    while len(words) > 1 and re.fullmatch(_PREFIX, words[0]):
        words = words[1:]
    program = os.path.basename(words[0])

    def has(pattern: str) -> bool:
        return any(re.fullmatch(pattern, os.path.basename(word)) for word in words if " " not in word)

    if re.fullmatch(rf"{_SILENT}|\w+=.*", program) or (program == "sed" and "-i" in words):
        return "silent"
    if re.fullmatch(_LOOKS, program):
        return "file" if program == "cat" else "look"
    if has(_DETAILED):
        return "detail"
    if has(_PREPARATION) and not has(r"test"):
        return "preparation" if has(r"pip3?|uv|poetry|cargo|go|" + _TASK_RUNNER) and not has(_RUNNER) else "other"
    is_test = has(_RUNNER) or (re.fullmatch(_TASK_RUNNER, program) and (len(words) == 1 or has("t|check")))
    return "tests" if is_test and not has(_ASKING) else "other"


def _pipelines(command: object) -> list[list[list[str]]]:
    """The words of each command of each pipeline, without redirections."""
    if isinstance(command, (list, tuple)):
        words = [os.fsdecode(word) if isinstance(word, (bytes, os.PathLike)) else str(word) for word in command]
        is_script = len(words) == 3 and words[0].endswith("sh") and words[1] in ("-c", "-lc")
        return _pipelines(words[2]) if is_script else [[words or ["?"]]]
    line = re.sub(r"\\\n|\d?>&[\d-]|&?\d?>>? *[^\s;&|]+", " ", str(command)[:20_000])
    lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|()\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    pipelines: list[list[list[str]]] = [[[]]]
    try:
        for word in lexer:
            if word in ("|", "|&"):
                pipelines[-1].append([])
            elif word and not word.strip(";&|()\n"):
                pipelines.append([[]])
            else:
                pipelines[-1][-1].append(word)
    except ValueError:
        return [[["?"]]]
    return [found for pipeline in pipelines if (found := [words for words in pipeline if words])]
