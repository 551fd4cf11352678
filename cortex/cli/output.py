"""The forms of output that commands share."""

import json

import click

from cortex.util.terminal import one_line

_COLOURS = {"ok": "green", "pass": "green", "running": "cyan", "ask": "yellow", "modify": "yellow"}


def print_json(data: object) -> None:
    """One line of ASCII, so that no locale can spoil it and nothing in it can drive a terminal."""
    click.echo(json.dumps(data))


def warn(text: str) -> None:
    click.echo(f"cortex: {one_line(text)}", err=True)


def coloured(word: str, width: int = 0) -> str:
    """A status or an action."""
    return click.style(word.ljust(width), fg=_COLOURS.get(word, "red"))
