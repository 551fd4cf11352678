"""The variables that programs and their commands get."""

import os
from collections.abc import Mapping
from fnmatch import fnmatchcase

from cortex.util.secrets import is_secret_variable

# Nobody is there to page, edit or type a password.
_UNATTENDED = {
    **dict.fromkeys(("PAGER", "GIT_PAGER", "GH_PAGER", "MANPAGER"), "cat"),
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR"), "true"),
    "AWS_PAGER": "",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GH_PROMPT_DISABLED": "1",
    "PIP_NO_INPUT": "1",
    "DEBIAN_FRONTEND": "noninteractive",
}
# Without it, git falls back on GIT_EDITOR.
_REMOVED = ("GIT_SEQUENCE_EDITOR",)


class Environment:
    def __init__(self, environ: Mapping[str, str], passed: tuple[str, ...], root: str) -> None:
        self.withheld = sorted(
            name
            for name, value in environ.items()
            if is_secret_variable(name, value) and not any(fnmatchcase(name, pattern) for pattern in passed)
        )
        given = {**environ, **_UNATTENDED, "PWD": root}
        self.variables = {
            os.fsencode(name): os.fsencode(value)
            for name, value in given.items()
            if name not in self.withheld and name not in _REMOVED
        }
