"""Tell from a command line which tests it asks for, and whether those include others.

No file is read, so a command that names no tests is taken to run all that are in its directory.
"""

import posixpath
import re
import shlex
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from cortex.monitor import commands

Place = tuple[str, ...]  # directories, a file or module, and then a class, a test and its parameters

_LANGUAGES = {
    "python": "pytest py.test unittest tox nox manage.py",
    "javascript": "jest vitest mocha ava tap node npm pnpm yarn bun deno",
    "rust": "cargo",
    "go": "go",
    "ruby": "rspec",
    "php": "phpunit",
    "java": "mvn mvnw gradle gradlew",
    "": "make just ctest dotnet",
}
_LANGUAGE_OF = {name: language for language, names in _LANGUAGES.items() for name in names.split()}
_WITH_SCRIPTS = ("npm", "pnpm", "yarn", "make", "just")
_VERB = re.compile(r"run|run-script|exec|t|tests?|discover|nextest|clean")
_OWN_TESTS = re.compile(r"test_.*|.*[_.](?:test|spec)\.\w+")  # a script that is one file of tests
# Options that leave out tests, with a value and without one, and other options whose value names no test.
_FILTER = re.compile(
    r"-[kmtge]|-run|-skip|-Dtest|--(?:deselect|ignore(?:-glob)?|grep|filter|testNamePattern|test-name-pattern|tests?"
    r"|package|project|workspace|prefix|shard|skip|exclude|testPathPatterns?|pattern)"
)
_SUBSET = re.compile(r"-short|--(?:lib|doc|bins|ignored|changed|onlyChanged|co|collect-only|no-run|listTests)")
_SETTING = re.compile(
    r"-[cnoprWj]|-(?:count|timeout|tags)|--(?:tb|color|cov(?:-report|-config)?|junit-?xml|rootdir|basetemp|dist|config"
    r"|maxfail|durations|timeout|reporter|require|features|log-level|log-cli-level|import-mode|capture)"
)


class Selection(NamedTuple):
    """The tests that one program was asked to run."""

    language: str  # empty if it could be any
    directory: str  # as `cd` gave it
    targets: tuple[str, ...]  # files, directories, modules or tests
    filters: frozenset[tuple[str, str]]  # options and their values

    def includes(self, other: "Selection") -> bool:
        """Whether this runs every test that `other` does."""
        places = other.targets or (".",)
        return self.filters <= other.filters and all(self._reaches(other, place) for place in places)

    def includes_test(self, name: str, other: "Selection") -> bool:
        """Whether this runs a test that was reported as `name` by the run of `other`."""
        if not all(_passes(name, *one) or one in other.filters for one in self.filters):
            return False
        if all(self._reaches(other, place) for place in other.targets or (".",)):
            return True
        if self.language == "rust" and self.directory == other.directory:  # cargo's arguments are parts of names
            return any(target in name for target in self.targets)
        return self._reaches(other, name.partition(" > ")[0])

    def _reaches(self, other: "Selection", target: str) -> bool:
        if self.language and other.language and self.language != other.language:
            return False
        mine, theirs = self.directory, other.directory
        if mine.startswith("/") != theirs.startswith("/"):  # an absolute one is most likely the project's root
            mine, theirs = (one if not one.startswith("/") else "" for one in (mine, theirs))
        wanted = posixpath.join(theirs, target)
        return any(_contains(posixpath.join(mine, own), wanted) for own in self.targets or (".",))


def selections(command: str, runner: str) -> list[Selection]:
    """One for each program of a command that runs tests. `runner` is the one that its output shows, if any."""
    directory, found, scripts = "", list[Selection](), list[Selection]()
    for words in _programs(command):
        role = commands.read(shlex.join(words)).role
        if words[0] in ("cd", "pushd"):
            directory = posixpath.join(directory, words[-1])
        elif role in ("tests", "run"):
            (found if role == "tests" else scripts).append(_selection(words, directory, _LANGUAGE_OF.get(runner, "")))
    return found or scripts[-1:]


def _programs(command: str) -> Iterator[list[str]]:
    """The words of each program, unquoted and without redirections. The shell's lexer would drop what is quoted."""
    lexer = shlex.shlex(re.sub(r"\\\n|(?<!\S)\d(?=>)", " ", command[:4000]), posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        tokens = iter([*lexer, ";"])
    except ValueError:
        return
    words: list[str] = []
    for token in tokens:
        if token.strip("();<>|&\n"):
            words.append(token)
        elif "<" in token or ">" in token:
            next(tokens, None)
        elif token and words:
            yield words
            words = []


def _selection(words: list[str], directory: str, language: str) -> Selection:
    names = [posixpath.basename(word) for word in words]
    known = [at for at, name in enumerate(names) if name in _LANGUAGE_OF]
    targets, filters = list[str](), set[tuple[str, str]]()
    if known:
        start = known[1] if names[known[0]] in _WITH_SCRIPTS and known[1:] else known[0]  # `yarn jest`
        language = language or _LANGUAGE_OF[names[start]]
    else:
        start = next((at for at, word in enumerate(words) if "." in word[-4:] or "/" in word), 0)
        if _OWN_TESTS.fullmatch(names[start]):
            targets.append(words[start])
        elif not re.fullmatch(r"(?:run[_-]?)?(?:all[_-]?)?(?:tests?|ci|checks?)(?:\.\w+)?", names[start]):
            filters.add(("script", names[start]))
    expects_script = names[start] in _WITH_SCRIPTS
    rest = iter(words[start + 1 :])
    for word in rest:
        option, has_value, value = word.partition("=")
        if _FILTER.fullmatch(option) or (option == "-p" and language == "rust"):
            filters.add((option, value if has_value else next(rest, "")))
        elif _SUBSET.fullmatch(word) or re.fullmatch(r"-[km]\w{3,}", word):
            filters.add((word, ""))
        elif _SETTING.fullmatch(word):
            next(rest, None)
        elif word.startswith("-") or word.isdigit():
            continue
        elif expects_script and word not in ("run", "run-script"):
            expects_script = False
            if not _VERB.fullmatch(word):
                filters.add(("script", word))
        elif targets or not _VERB.fullmatch(word) or not _takes_verb(names[start], word):
            targets.append(word)
    return Selection(language, directory, tuple(targets), frozenset(filters))


def _takes_verb(program: str, word: str) -> bool:
    """`test` is a verb to cargo, and a directory to pytest."""
    if program in ("unittest", "vitest"):
        return word in ("discover", "run")
    return program not in ("pytest", "py.test", "jest", "mocha", "node") and word != "tests"


def _passes(name: str, option: str, value: str) -> bool:
    """Whether a filter surely lets a test through."""
    if option in ("--ignore", "--deselect"):
        return ".py" in name and not _contains(value, name)
    if option not in ("-k", "-t", "-g", "-run", "--grep", "--testNamePattern"):
        return False
    return any(part and part.strip("^$") in name for part in re.split(r" or |\|", value))


def _contains(outer: str, inner: str) -> bool:
    """Whether a path, module or test is or holds another. The project's root is unknown, so it may be any prefix."""
    mine, theirs = _place(outer), _place(inner)
    if (".." in theirs) != (".." in mine):
        return False
    if outer.startswith("/") and not inner.startswith("/"):
        return any(_starts(theirs, mine[at:]) for at in range(len(mine)))
    return _starts(theirs, mine)


def _starts(place: Place, start: Place) -> bool:
    return len(start) <= len(place) and all(map(fnmatchcase, place, start))


def _place(path: str) -> Place:
    """`tests/test_a.py::Case::test_b` and `tests.test_a.Case.test_b` are the same place."""
    return tuple(re.findall(r"(?<!\.)\.\.(?!\.)|[^/.:\[\]]+", re.sub(r"\.py\b", "", posixpath.normpath(path))))
