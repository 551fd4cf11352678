"""Cortex as a user gets it: a wheel in an environment of its own, away from the checkout."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from support import CHECKOUT, make_files, tree_of

pytestmark = pytest.mark.timeout(900)

# Read before any test replaces HOME, so that pip can still find its index.
PIP_ENVIRONMENT = os.environ | {"PIP_NO_CACHE_DIR": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}

# Prints the installed distributions, and those that the core's own import statements name.
IMPORT_ALL = """
import builtins, importlib, importlib.metadata, pathlib
import cortex

def noting(name, globals=None, *rest, real=builtins.__import__, **options):
    if (globals or {}).get("__name__", "").startswith("cortex"):
        named.add(name.partition(".")[0])
    return real(name, globals, *rest, **options)

named, top, builtins.__import__ = set(), pathlib.Path(cortex.__file__).parent, noting
for path in top.rglob("*.py"):
    if (parts := path.relative_to(top).with_suffix("").parts)[0] not in ("agents", "web"):
        importlib.import_module(".".join(["cortex", *parts]).removesuffix(".__init__"))
assert {"click", "mcp"} <= named
owners = importlib.metadata.packages_distributions()
for modules in (owners, named):
    print(*(owner.lower().replace("_", "-") for module in modules for owner in owners.get(module, ())))
"""


def pip(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "pip", *arguments], env=PIP_ENVIRONMENT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    pip("wheel", "--no-deps", "--wheel-dir", directory, CHECKOUT)
    (built,) = directory.glob("cortex_mode-*.whl")
    return built


@pytest.fixture(scope="module")
def install(tmp_path_factory, wheel):
    """Makes an environment of a Python that holds the core alone, without the extra."""

    @functools.cache
    def made(python):
        directory = tmp_path_factory.mktemp("environment")
        subprocess.run([python, "-m", "venv", "--without-pip", directory], check=True)
        pip("--python", directory / "bin" / "python", "install", "--no-compile", wheel)
        return directory

    return lambda python: made(os.path.realpath(python))


@pytest.fixture
def python():
    return sys.executable


@pytest.fixture
def environment(install, python):
    return install(python)


@pytest.fixture
def installed(environment, repo):
    def run(program, *arguments, code=0):
        command = [environment / "bin" / program, *arguments]
        variables = os.environ | {"PATH": os.defpath}
        done = subprocess.run(
            command, cwd=repo, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert (done.returncode, "" if code else done.stderr) == (code, ""), done.stdout + done.stderr
        return done.stderr if code else done.stdout

    return run


FIX_A_TEST = """
command = [sys.executable, "-B", "-m", "unittest"]
before = sh(command).tests
(match,) = grep("41", glob="shop/*.py")
edit(match.file, "41", "42")
after = sh(command).tests
before.failed, after.ok, after.passed > 1, glob("shop/a*.py"), git.status().modified, sh("exit 3").exit_code
"""


@pytest.mark.parametrize("python", os.environ.get("TEST_PYTHONS", sys.executable).split())
def test_a_test_edit_and_undo_cycle_runs_on_each_python(installed, repo):
    shutil.copytree(CHECKOUT / "examples/shop", repo, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    test = "import unittest, shop.answer\nclass T(unittest.TestCase):\n    def test(s): assert shop.answer.X == 42\n"
    make_files(repo, {"shop/answer.py": "X = 41\n", "tests/test_answer.py": test})
    subprocess.run("git add -A && git commit -qm start", shell=True, cwd=repo, check=True)
    before = tree_of(repo)

    result = json.loads(installed("cortex", "run", "--json", "-c", FIX_A_TEST))
    assert result["value"] == [1, True, True, ["shop/answer.py"], ["shop/answer.py"], 3]
    assert result["changed"] == ["shop/answer.py"]
    installed("cortex", "undo")
    assert tree_of(repo) == before
    assert json.loads(installed("cortex", "doctor", "--json"))["ok"]


def test_a_wheel_runs_programs_even_beside_a_directory_named_cortex(installed, repo):
    program = "write('a.txt', 'needle'); print(grep('needle')[0].file, sh('cat a.txt').stdout)"
    assert "a.txt needle" in installed("cortex", "run", "-c", program)

    for package in ("cortex", "cortex_sdk", "cortex_prompts"):
        make_files(repo, {Path(package, "__init__.py"): "raise SystemExit('shadowed')"})
    assert "a.txt needle" in installed("cortex", "run", "-c", program)
    assert installed("cortex", "check", "git status") == "pass\n"
    assert installed("cortex", "mcp") == ""


@pytest.mark.parametrize(
    ("parent", "pattern"),
    [
        (".", "cortex/web/templates/*"),
        (".", "cortex/web/static/*.*"),
        (".", "cortex/web/static/vendor/*"),
        (".", "cortex/install/*.js"),
        (".", "cortex/reflexes/project/*.mjs"),
        (".", "cortex/py.typed"),
        ("prompts", "cortex_prompts/*.md"),
    ],
)
def test_the_wheel_holds_the_files_that_are_not_python(wheel, parent, pattern):
    wanted = {str(path.relative_to(CHECKOUT / parent)) for path in (CHECKOUT / parent).glob(pattern)}
    with zipfile.ZipFile(wheel) as archive:
        assert wanted and wanted - set(archive.namelist()) == set()


def test_the_core_needs_nothing_of_the_extra(installed, repo):
    """Some of the extra's packages come with others', so it is not enough that the imports work."""
    extra = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["agents"]
    names = {re.match(r"[\w-]+", requirement)[0].lower() for requirement in extra}
    present, imported = (set(line.split()) & names for line in installed("python", "-I", "-c", IMPORT_ALL).splitlines())
    assert not present & {"dbos", "fastapi", "pydantic-ai-slim"}
    assert imported == set()
    assert "worker" in installed("cortex", "--help")
    installed("cortex", "install", "--agent", "opencode")
    assert "code_mode" in (repo / ".opencode/plugins/cortex.js").read_text()


@pytest.mark.parametrize("command", ["agent list", "agent run one", "worker", "web", "decide --state x --noul Why?"])
def test_a_command_of_the_extra_says_how_to_get_it(installed, environment, wheel, command):
    (line,) = installed("cortex", *command.split(), code=2).splitlines()
    assert line.endswith(f"pip --python {environment}/bin/python install '{wheel}[agents]'")


def test_no_advice_installs_by_the_unpublished_name():
    texts = [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md"), *CHECKOUT.glob("prompts/*/*.md")]
    advice = re.compile(r"(?<!un)install '?cortex-mode|uvx cortex-mode mcp")
    assert [path.name for path in (*texts, *CHECKOUT.glob("cortex/**/*.py")) if advice.search(path.read_text())] == []
