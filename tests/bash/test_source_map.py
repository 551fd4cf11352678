"""The source map gives the offsets of quoted and evaluated text."""

import pytest

from cortex.bash.nodes import UnreadableError
from cortex.bash.source_map import map_source


@pytest.mark.parametrize(
    ("source", "kinds"),
    [
        ("a @", ""),
        ("a '@'", "single"),
        ("a $'\\'@'", "ansi"),
        ("a \"'@'\"", "double"),
        ("a \"$(b '@')\"", "single bare double"),
        ("a # '@'", "comment"),
        ("a#'@'", "single"),
        ('a <<-E\n\t\'\n\t$(b "@")\n\tE', "double bare heredoc"),
        ("a <<'E'\n$(b \"@\")\nE", "heredoc"),
        ("a <<E\nE\r\n@\nE", "heredoc"),
        ("a <<E@", "delimiter"),
        ("a 2>& @", "descriptor"),
        ("a `b '@'`", "backticks"),
        ("a `b \\$c \\`d $((@))\\``", "arithmetic backticks"),
        ("a `b \\$c $((1))@`", "backticks"),
        ("a ${b:-@}", "parameter"),
        ("a ${b:@}", "parameter arithmetic"),
        ("a $[1 + @]", "arithmetic"),
        ("[[ @ -eq 1 ]]", "arithmetic"),
        ("[[ a ]] && [ @ -eq 1 ]", ""),
    ],
)
def test_the_spans_around_a_character_come_innermost_first(source, kinds):
    at = source.index("@")
    assert [span.kind for span in map_source(source).spans if span.start <= at < span.end] == [*kinds.split(), "bare"]


def test_the_parts_of_a_literal_here_document():
    source = "a <<- 'E' | b\n\ttext\n\tE\nc"
    (heredoc,) = map_source(source).literal_heredocs
    assert [source[span.start : span.end] for span in heredoc] == ["'E'", "\ttext\n", "\tE"]


@pytest.mark.parametrize("source", ["a <<E\ntext", "a <<E\ntext\\\nE", "a $[1", 'a "${b:-\'}"'])
def test_what_is_left_open_is_an_error(source):
    with pytest.raises(UnreadableError):
        map_source(source)
