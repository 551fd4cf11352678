import doctest
import importlib.metadata
import inspect
import subprocess
import sys

import pytest

import cortex


def test_the_version_is_that_of_the_distribution():
    assert cortex.__version__ == importlib.metadata.version("cortex-mode")


def test_dir_lists_the_public_names_and_no_others():
    assert dir(cortex) == sorted([*cortex.__all__, "__version__", "fabric"])
    check = "import cortex; [getattr(cortex, name) for name in dir(cortex)]"
    subprocess.run([sys.executable, "-I", "-c", check], check=True)


@pytest.mark.parametrize("name", cortex.__all__)
def test_a_public_name_has_examples_that_work(name, root, monkeypatch):
    monkeypatch.chdir(root)
    names = {public: getattr(cortex, public) for public in cortex.__all__}
    runner = doctest.DocTestRunner()
    results = [runner.run(test) for test in doctest.DocTestFinder().find(names[name], name, globs=names)]
    assert sum(result.failed for result in results) == 0 < sum(result.attempted for result in results)


@pytest.mark.parametrize(
    "documented",
    [cortex.Session, cortex.Session.run, cortex.Session.undo, cortex.Result, cortex.Undone, cortex.Request],
)
def test_a_docstring_explains_each_argument_or_field(documented):
    names = set(inspect.signature(documented).parameters) - {"self"}
    assert [name for name in names if f"\n    {name}: " not in inspect.getdoc(documented)] == []
