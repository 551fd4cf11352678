"""A write that is refused for its place comes with the line of settings that allows it."""

import re

import pytest

from cortex import Session
from cortex.config.directories import settings_directory
from support import make_files


@pytest.mark.parametrize(
    ("mode", "code"),
    [
        ("enforce", "sh('cat /dev/null > {}/a.txt').ok"),
        ("enforce", "write('{}/a.txt', '')"),
        ("off", "write('{}/a.txt', '')"),
    ],
)
def test_the_line_in_the_refusal_allows_the_write(root, outside, monkeypatch, mode, code):
    monkeypatch.setenv("CORTEX_MODE", mode)
    with Session(root) as session:
        result = session.run(code.format(outside))
        assert result.status == "denied"
        make_files(settings_directory(), {"cortex.toml": re.search(r"shell\.writable = .*", result.error)[0]})
        assert session.run(code.format(outside)).ok and (outside / "a.txt").exists()


def test_no_line_is_given_where_another_rule_objects_too(session, outside):
    result = session.run(f"fs.remove('{outside}', recursive=True)")
    assert result.status == "denied" and "shell.writable = " not in result.text
