"""The commands whose output is in fixtures/, and what is true of each, going by samples.txt."""

import json
from pathlib import Path

FIXTURES = Path(__file__).with_name("fixtures")

GREEN = 2, 0, 0, []
PYTEST = ["test_red.py::test_splits[a - b]", "test_red.py::TestCart::test_total", "test_red.py::test_query"]
UNITTEST = ["test_red.Cart.test_query", "test_red.Cart.test_total"]
JS = ["cart > total", "query"]
VITEST = [f"red.test.mjs > {name}" for name in JS]
CARGO = ["cart::total", "src/lib.rs - one"]
GO = ["TestCart/total", "TestQuery"]

# passed, failed, skipped, failing
TESTS = {
    "pytest": {
        "pytest test_green.py": GREEN,
        "pytest -q test_green.py": GREEN,
        "pytest -qq test_green.py": GREEN,
        **{f"pytest {flags}": (3, 3, 2, PYTEST) for flags in ("", "-q", "-qq", "-v", "-rA", "--tb=no")},
        **{f"pytest -n2{flags}": (3, 3, 2, PYTEST) for flags in ("", " -v")},
        "pytest -q -rN": (3, 3, 2, [name.partition("::")[2].replace("::", ".") for name in PYTEST]),
        "pytest -x": (3, 1, 0, PYTEST[:1]),
        "pytest -k nothing": (0, 0, 0, []),
        "pytest --collect-only": None,
        "pytest broken.py": (0, 1, 0, ["broken.py"]),
        "pytest badconf": (0, 1, 0, ["/project/badconf/conftest.py"]),
        "pytest sub.py": (1, 3, 0, ["sub.py::test_parts"]),
        "pytest -q sub.py": (1, 3, 0, ["sub.py::test_parts"]),
        "pytest nested.py": (0, 1, 0, ["nested.py::test_outer"]),
        "pytest -q nested.py": (0, 1, 0, ["nested.py::test_outer"]),
        "make test": (3, 3, 2, PYTEST),
        "tox": (2, 6, 4, PYTEST),
    },
    "unittest": {
        "python -m unittest test_green": GREEN,
        **{f"python -m unittest {flags}": (3, 2, 2, UNITTEST) for flags in ("", "-v", "-q")},
        "python -m unittest sub": (1, 2, 0, ["sub.Parts.test_parts"]),
        "python -m unittest setup_fails": (1, 1, 0, ["setup_fails.Early.setUpClass"]),
        "python -m unittest broken": (0, 1, 0, ["broken"]),
        **{f"python -m django test --settings settings {flags}": (3, 2, 2, UNITTEST) for flags in ("", "-v2")},
    },
    "jest": {
        "jest green": GREEN,
        **dict.fromkeys(("jest green red", "jest green red --verbose", "npm test"), (3, 2, 1, JS)),
        "pnpm -r --stream test": (3, 2, 1, JS),
        "jest broken": (0, 1, 0, ["broken.test.js"]),
        "jest": (3, 3, 1, [*JS, "broken.test.js"]),
    },
    "vitest": {
        "vitest run green": GREEN,
        **{f"vitest run green red --reporter {form}": (3, 2, 1, VITEST) for form in ("default", "verbose", "dot")},
        "vitest run broken": (0, 1, 0, ["broken.test.mjs"]),
        "vitest run green red broken": (3, 3, 1, [*VITEST, "broken.test.mjs"]),
        "vitest run stray": (1, 1, 0, []),
    },
    "mocha": {
        "mocha green.js": GREEN,
        **{f"mocha green.js red.js -R {form}": (3, 2, 1, JS) for form in ("spec", "dot", "min", "list")},
        "mocha green.js red.js -R tap": (3, 2, 1, ["cart total", "query"]),
        "mocha broken.js": (0, 1, 0, []),
    },
    "bun": {
        "bun test green": GREEN,
        **{f"bun test green red {flags}": (3, 2, 1, JS) for flags in ("", "--dots")},
        "bun test broken": (0, 1, 0, ["broken.test.js"]),
        "bun test": (3, 3, 1, [*JS, "broken.test.js"]),
    },
    "node": {
        "node --test green.js": GREEN,
        **{
            f"node --test --test-reporter {form} green.js red.js": (3, 2, 1, ["total", "query"])
            for form in ("tap", "spec")
        },
        "node --test broken.js": (0, 1, 0, ["/project/broken.js"]),
    },
    "cargo": {
        "cargo test --test green": GREEN,
        "cargo test": (1, 1, 1, CARGO[:1]),
        **{f"cargo test --no-fail-fast {flags}": (3, 2, 1, CARGO) for flags in ("", "-q", "-- --nocapture")},
        "cargo test --features broken": (0, 1, 0, ["shop (lib test)"]),
        "cargo test --example crash": (0, 1, 0, ["--example crash"]),
        "cargo nextest run --no-fail-fast": (3, 1, 1, CARGO[:1]),
        "cargo build": None,
    },
    "go": {
        "go test -v ./green": GREEN,
        "go test ./green ./bare": (1, 0, 0, []),
        "go test -cover ./green": (1, 0, 0, []),
        "go test -run Nothing ./green": (0, 0, 0, []),
        "go test ./green ./red": (1, 2, 0, GO),
        **{f"go test {flag} ./green ./red ./bare": (4, 2, 1, GO) for flag in ("-v", "-json")},
        "cd red; go test": (0, 2, 0, GO),
        "go test ./broken ./green": (1, 1, 0, ["shop/broken"]),
        "go test ./panics": (0, 1, 0, ["TestPanics"]),
        "go test ./exits ./red": (0, 3, 0, ["shop/exits", *GO]),
    },
}

TSC = [("other.ts", 1, "TS2322"), ("red.ts", 1, "TS2322"), ("red.ts", 2, "TS2304")]
ESLINT = [("/project/red.js", 1, "no-unused-vars"), ("/project/red.js", 2, "no-undef")]
RUFF = [("red.py", 1, "F401"), ("red.py", 2, "F821")]
MYPY = [("red.py", 1, "assignment"), ("red.py", 2, "name-defined")]

# errors, warnings, and the file, line and code of each item
DIAGNOSTICS = {
    "tsc": {
        **{f"tsc --noEmit red.ts other.ts --pretty {pretty}": (3, 0, TSC) for pretty in ("true", "false")},
        "tsc absent.ts": (1, 0, [("", 0, "TS6053")]),
    },
    "eslint": {
        "eslint red.js": (1, 1, ESLINT),
        "eslint --quiet red.js": (1, 0, ESLINT[1:]),
        "eslint red.js broken.js": (2, 1, [("/project/broken.js", 1, ""), *ESLINT]),
    },
    "ruff": {
        "ruff check green.py": (0, 0, []),
        **{
            f"ruff check --select F red.py {flags}": (2, 0, RUFF)
            for flags in ("", "-q", "--output-format concise", "--output-format grouped")
        },
        "ruff check --select F broken.py": (1, 0, [("broken.py", 1, "invalid-syntax")]),
        "cp red.py copy.py; ruff check --select F --fix copy.py": (1, 0, [("copy.py", 1, "F821")]),
    },
    "mypy": {
        "mypy green.py": (0, 0, []),
        **{
            f"mypy red.py {flags}": (2, 0, MYPY)
            for flags in ("", "--pretty", "--show-column-numbers --show-error-end", "--no-error-summary")
        },
        "mypy broken.py": (1, 0, [("broken.py", 1, "syntax")]),
    },
}

EXPECTED = TESTS | DIAGNOSTICS


def outputs(tool, command):
    """By the way in which it was run: into a pipe, or in a terminal with colour."""
    recorded = json.loads((FIXTURES / f"{tool}.json").read_text())[command]
    return {way: "\n".join(lines) for way, lines in recorded.items()}
