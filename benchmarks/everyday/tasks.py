"""The tasks: each is a small change to a real package, a prompt, and a check by the package's own tests."""

import json
import re
import subprocess
from pathlib import Path

from benchmarks.everyday.packages import Package, run
from benchmarks.workflows.tasks import Script, Task

_RECORDINGS = Path(__file__).parent / "recordings"
_TESTS = (":(glob)**/test/**", ":(glob)**/tests/**")

CLICK = Package("click", "8.1.8")
JINJA = Package("jinja2", "3.1.6", ("trio==0.29.0",))
CACHETOOLS = Package("cachetools", "5.5.2")
SQLPARSE = Package("sqlparse", "0.5.3")
TOOLZ = Package("toolz", "1.0.0")
MINIMIST = Package("minimist", "1.2.8", ("tape@5.9.0",), "tape 'test/**/*.js'")
URL_JOIN = Package("url-join", "4.0.1", ("mocha@10.8.2", "should@13.2.3"), "mocha --require should")
FIND_MY_WAY = Package("find-my-way", "9.3.0", ("proxyquire@2.1.3", "rfdc@1.4.1"), "node --test test/*.test.js")
PACKAGES_USED = (CLICK, JINJA, CACHETOOLS, SQLPARSE, TOOLZ, MINIMIST, URL_JOIN, FIND_MY_WAY)


def recording_path(task: Task, way: str) -> Path:
    return _RECORDINGS / (re.sub(r"\W+", "-", f"{task.name} {way}".lower()) + ".json")


def bug(name: str, package: Package, path: str, right: str, wrong: str) -> Task:
    prompt = f"`{package.test_command}` fails. Find the cause and fix it, without changing the tests."
    return _task(f"Fix: {name}", prompt, package, {path: [(right, wrong)]})


def feature(name: str, package: Package, request: str, removals: dict[str, list[tuple[str, str]]]) -> Task:
    """The package has the feature and tests of it, so the task starts with the feature taken out."""
    prompt = f"{request} The tests for it are written; `{package.test_command}` must pass."
    return _task(f"Add: {name}", prompt, package, removals)


def rename(name: str, package: Package, what: str, old: str, new: str) -> Task:
    prompt = f"Rename {what} to `{new}` in all code, tests included. `{package.test_command}` must pass."

    def is_done(root: Path, answer: str) -> bool:
        left = subprocess.run(["git", "grep", "-qw", old, "--", "*.py", "*.js"], cwd=root).returncode == 0
        return not left and package.passes(root)

    return _task(f"Rename: {name}", prompt, package, {})._replace(is_done=is_done)


def _task(name: str, prompt: str, package: Package, changes: dict[str, list[tuple[str, str]]]) -> Task:
    def prepare(root: Path) -> None:
        package.copy_to(root)
        for path, replacements in changes.items():
            for pattern, new in replacements:
                text, count = re.subn(pattern, new, (root / path).read_text(), flags=re.DOTALL)
                if count != 1:
                    raise RuntimeError(f"{pattern} occurs {count} times in {path}")
                (root / path).write_text(text)
        # The history starts after the change, so that it does not give the answer away.
        run(root, "git", "init")
        run(root, "git", "add", ".")
        run(root, "git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-m", "Import")

    def is_done(root: Path, answer: str) -> bool:
        has_same_tests = subprocess.run(["git", "diff", "--quiet", "HEAD", "--", *_TESTS], cwd=root).returncode == 0
        return has_same_tests and package.passes(root)

    def replay(way: str) -> Script:
        recording = json.loads(recording_path(task, way).read_text())
        for calls in recording["requests"]:
            yield [(call["name"], call["input"]) for call in calls]
        return str(recording["answer"])

    task = Task(name, prompt, prepare, replay, is_done)
    return task


# In each change, the first text is a regular expression.
TASKS = (
    bug("click, a range", CLICK, "src/click/types.py", "operator.ge if self.max_open", "operator.ge if self.min_open"),
    bug(
        "click, option names",
        CLICK,
        "src/click/parser.py",
        r"prefix, opt = split_opt\(opt\)",
        "opt, prefix = split_opt(opt)",
    ),
    bug("jinja2, a filter", JINJA, "src/jinja2/filters.py", r"\(linecount - len\(tmp\)\)", "(len(tmp) - linecount)"),
    bug("cachetools, expiry", CACHETOOLS, "src/cachetools/__init__.py", r"            del links\[curr.key\]\n", ""),
    bug("sqlparse, an alias", SQLPARSE, "sqlparse/sql.py", r"_name\(kw_idx \+ 1, keywords", "_name(kw + 1, keywords"),
    bug("minimist, a flag", MINIMIST, "index.js", r"setArg\(letters\[j\], next.slice\(1\)", "setArg(letters[j], next"),
    bug("url-join, a query", URL_JOIN, "lib/url-join.js", r"parts.length > 0", "parts.length > 1"),
    bug(
        "find-my-way, a route",
        FIND_MY_WAY,
        "lib/node.js",
        r"pathIndex \+ staticChild.prefix.length",
        "staticChild.prefix.length",
    ),
    rename("sqlparse, a method", SQLPARSE, "the method `get_real_name`", "get_real_name", "get_object_name"),
    rename(
        "find-my-way, a method", FIND_MY_WAY, "the method `createStaticChild`", "createStaticChild", "addStaticChild"
    ),
    feature(
        "toolz, a function",
        TOOLZ,
        "Add `topk(k, seq, key=None)` to toolz.itertoolz, exported like its neighbours. It returns the k largest "
        "elements as a tuple, largest first; a `key` that is not callable is an index.",
        {
            "toolz/itertoolz.py": [(r"def topk\(.*?\n\n\n(?=def )", ""), ("'topk', ", "")],
            "toolz/curried/__init__.py": [(r"topk = toolz.curry\(toolz.topk\)\n", "")],
        },
    ),
    feature(
        "minimist, an option",
        MINIMIST,
        "Add the option `stopEarly`: after the first argument that is no option, all others go into `_` unparsed.",
        {"index.js": [(r"\t+if \(opts.stopEarly\) \{.*?\}\n", "")]},
    ),
)
