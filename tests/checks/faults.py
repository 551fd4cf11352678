"""The commands whose output is in fixtures/faults.json, and why their tests fail, going by faults.txt."""

import json
import re
from functools import cache
from pathlib import Path

RECORDING = Path(__file__).with_name("fixtures") / "faults.json"

# For each failing test: how its name ends, the file and line of its deepest own frame, and a part of its message.
PYTHON = [
    ("test_one", "shop/cart.py", 5, "KeyError: 'cost'"),
    ("test_two", "shop/cart.py", 5, "KeyError: 'cost'"),
    ("test_load", "shop/cart.py", 16, "RuntimeError: bad cart"),
]
PYTEST = [
    *PYTHON,
    ("test_label", "tests/test_cart.py", 15, "'unit': 'items'"),
    ("test_double[1]", "tests/test_cart.py", 18, "(1 * 3) == (1 * 2)"),
    ("test_double[2]", "tests/test_cart.py", 18, "(2 * 3) == (2 * 2)"),
    ("test_unknown", "tests/test_cart.py", 23, "fixture 'nothing' not found"),
]
FIXTURE = ("test_query", "tests/test_cart.py", 5, "OSError: no database")
UNITTEST = [
    *PYTHON,
    ("test_label", "test_cart.py", 13, "'unit': 'items'"),
    ("test_double", "test_cart.py", 17, "3 != 2"),
]
CARGO = [
    ("one", "src/lib.rs", 6, "the index is 1"),
    ("two", "src/lib.rs", 6, "the index is 2"),
    ("labels", "src/lib.rs", 19, 'right: "items"'),
    ("load", "", 0, "bad cart"),
    ("refuses", "src/lib.rs", 22, "did not panic"),
]
GO = [
    ("TestLabel", "cart/cart_test.go", 7, 'want "items"'),
    ("TestDouble/1", "cart/cart_test.go", 13, "got 3, want 2"),
    ("TestDouble/2", "cart/cart_test.go", 13, "got 6, want 4"),
    ("TestOne/first", "cart/cart.go", 3, "index out of range [1]"),
]
TAP = [
    ("label", "test/cart.js", 4, "items"),
    ("double 1", "test/cart.js", 8, "3"),
    ("double 2", "test/cart.js", 8, "6"),
]
NODE = [f"node --test --test-reporter {form} test/cart.js test/syntax.js" for form in ("tap", "spec")]
LONG = [(name, "test/long.js", line, "stale") for name, line in (("text", 6), ("copy", 9), ("items", 11))]


def javascript(test, library="lib/cart.js", hook="query"):
    return [
        ("one", library, 5, "TypeError"),
        ("two", library, 5, "TypeError"),
        ("label", test, 12, "items"),
        ("double 1", test, 15, "3"),
        ("double 2", test, 15, "6"),
        ("parse", library, 8, "SyntaxError"),
        (hook, test, 22, "no database"),
    ]


PROBLEMS = {
    "pytest": {
        **{
            f"pytest {flags}": [*PYTEST, FIXTURE]
            for flags in ("--color=yes", "-q -n2", "-v --tb=short", "-qs --tb=native")
        },
        "pytest -q --tb=line": [*PYTEST, ("test_query", "tests/test_cart.py", 0, "no database")],
        "pytest -x --tb=no": [("test_one", "tests/test_cart.py", 0, "KeyError: 'cost'")],
        "cd tests && pytest -qx": PYTHON[:1],
        "pytest other/imports.py other/syntax.py": [
            ("imports.py", "other/imports.py", 2, "cannot import name 'missing'"),
            ("syntax.py", "shop/unfinished.py", 2, "SyntaxError"),
        ],
        "pytest other/odd.py": [
            ("test_recursion", "other/odd.py", 1, "RecursionError"),
            ("test_banner", "other/odd.py", 5, "assert 1 == 2"),
            ("test_group", "other/odd.py", 7, "KeyError: 'a'"),
        ],
        "pytest other/setup": [("conftest.py", "shop/cart.py", 5, "KeyError")],
    },
    "unittest": {
        **{f"python -m unittest {flags}": UNITTEST for flags in ("-b", "-v")},
        "python -m unittest imports": [("imports", "imports.py", 2, "cannot import name 'missing'")],
    },
    "jest": {
        **dict.fromkeys(("npm test", "FORCE_COLOR=1 jest cart"), javascript("test/cart.test.js")),
        "jest imports syntax": [
            ("imports.test.js", "test/imports.test.js", 2, "Cannot find module"),
            ("syntax.test.js", "lib/unfinished.js", 2, "Unexpected token"),
        ],
    },
    "vitest": {
        "vitest run": [
            *javascript("test/cart.test.mjs", "lib/cart.mjs"),
            ("imports.test.mjs", "test/imports.test.mjs", 2, "Cannot find module"),
        ],
    },
    "mocha": {
        **dict.fromkeys(("npm test", "mocha -c -R dot test/cart.js"), javascript("test/cart.js", hook='for "query"')),
        "mocha test/long.js": LONG,
        "mocha test/slow.js": [("waits", "", 0, "Timeout of 10ms"), ("chai", "test/slow.js", 3, "[ 1, 3 ]")],
        "mocha test/syntax.js": [("loading the tests", "lib/unfinished.js", 2, "SyntaxError")],
    },
    "bun": {"bun test": javascript("test/cart.test.js")},
    "node": {
        **dict.fromkeys(NODE, (*javascript("test/cart.js"), ("syntax.js", "lib/unfinished.js", 2, "SyntaxError"))),
        **{f"node --test --test-reporter {form} test/long.js": LONG for form in ("tap", "spec")},
    },
    "tap": {
        "tap --no-coverage test/cart.js": [*TAP, ("(reading 'amount')", "lib/cart.js", 5, "TypeError")],
        "RUNNER=tape node test/cart.js": TAP,
        "node crash.js": [("total (ended the run)", "lib/cart.js", 5, "TypeError")],
        "tap green.js": [],
        "RUNNER=tape node green.js": [],
    },
    "cargo": {
        "cargo test --no-fail-fast": [*CARGO, ("label", "src/lib.rs", 1, 'right: "items"')],
        "RUST_BACKTRACE=1 cargo test -q": CARGO,
        "cargo test --lib one -- --nocapture": CARGO[:1],
        "cargo test --features broken": [("(lib test)", "src/lib.rs", 9, "expected `u8`, found `&str`")],
    },
    "go": {
        "go test ./...": [*GO, ("shop/broken", "broken/broken.go", 2, 'cannot use "one"')],
        **dict.fromkeys(("go test -v ./cart", "go test -json ./cart", "cd cart; go test"), GO),
    },
}


def write_project(samples, tool, directory):
    """Write one tool's files from samples.txt or faults.txt."""
    parts = re.split(r"(?m)^--- (.+)\n", Path(__file__).with_name(samples).read_text())
    for name, content in zip(parts[1::2], parts[2::2], strict=True):
        if name.startswith(f"{tool}/"):
            path = directory / name.removeprefix(f"{tool}/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)


@cache
def recording():
    return json.loads(RECORDING.read_text())


def output(tool, command, directory="/project"):
    """Standard output followed by standard error, as if the command had run in `directory`."""
    return "\n".join(recording()[tool][command]).replace("/project", str(directory))
