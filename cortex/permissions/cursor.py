"""Cursor's restrictions, which are only listed: they are known from its docs, and no test can run Cursor.

Its CLI has `permissions.deny` in the user's `cli-config.json` and the project's `.cursor/cli.json`. The editor keeps
its agent from the files that `.cursorignore` names.
"""

import os

from cortex.permissions.harness import home
from cortex.permissions.model import Harness, Permissions, Unsupported
from cortex.permissions.sources import STRINGS, Sources, mistyped, strings, table
from cortex_prompts import abbreviate_list

_WHY = "Cortex does not take over Cursor's rules"


def read(harness: Harness, sources: Sources) -> Permissions:
    environ = harness.environ
    users = [environ.get("CURSOR_CONFIG_DIR") or f"{home(environ)}/.cursor"]
    if environ.get("XDG_CONFIG_HOME") and not environ.get("CURSOR_CONFIG_DIR"):
        users.append(f"{environ['XDG_CONFIG_HOME']}/cursor")
    projects = dict.fromkeys((harness.workspace or harness.directory, harness.directory))
    paths = [os.path.join(directory, "cli-config.json") for directory in users]
    paths += [os.path.join(directory, ".cursor/cli.json") for directory in projects]
    found = [
        Unsupported(rule, path, _WHY)
        for path in paths
        for rule in strings(table(sources.json(path), "permissions").get("deny"))
    ]
    found += (item for path in paths for item in mistyped(path, sources.json(path), {"permissions.deny": STRINGS}))
    for path in (os.path.join(directory, ".cursorignore") for directory in projects):
        lines = map(str.strip, sources.text(path).splitlines())
        if patterns := [line for line in lines if line[:1] not in ("", "#", "!")]:
            found.append(Unsupported(abbreviate_list(patterns, 3), path, _WHY))
    return Permissions(unsupported=tuple(found))
