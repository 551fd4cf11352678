"""The examples in the docstrings of the fabric's public names."""

import doctest

import pytest

import cortex.fabric
from cortex.fabric import Fabric

PUBLIC = {name: getattr(cortex.fabric, name) for name in cortex.fabric.__all__}
PUBLIC |= {f"Fabric.{name}": method for name, method in vars(Fabric).items() if not name.startswith("_")}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_an_example_that_works(name, root, monkeypatch):
    monkeypatch.chdir(root)
    (examples,) = doctest.DocTestFinder(recurse=False, exclude_empty=False).find(PUBLIC[name], name)
    result = doctest.DocTestRunner(verbose=False).run(examples)
    assert result.attempted
    assert not result.failed
