"""The line of settings that would allow what the sandbox refused, ready to paste, and the file where it goes."""

import json
import os
import re
from collections.abc import Iterable

from cortex.config.directories import settings_directory
from cortex.config.zones import Zones, inside, inside_any, path_directories
from cortex.util.files import peek
from cortex.util.secrets import is_secret, is_secret_directory
from cortex_prompts import render

# These hold a directory for each tool, so none of them is suggested as a whole.
_SHARED_IN_HOME = (
    *(".config", ".local", ".local/share", ".local/state", ".local/lib"),
    *("Library", "Library/Application Support", "Library/Logs", "Library/Preferences"),
)
_SHARED = ("/usr/local", "/usr/lib", "/usr/share", "/var/lib", "/var/log", "/var/cache", "/private/etc", "/private/var")
_RUNS_PROGRAMS = re.compile(
    r"/(\.(bash|zsh)rc|\.(bash_|z)?profile|\.zshenv|\.gitconfig|\.config/(git|fish|systemd|autostart)|\.cargo|\.gradle"
    r"|\.ssh|\.gnupg|Library/LaunchAgents)$"
)
_FILE_NAME = re.compile(
    r"[^/]\.(txt|log|out|md|csv|jsonl?|toml|ya?ml|ini|cfg|conf|xml|html|pdf|png|lock|db|sqlite3?)$"
    r"|/\.[^/]{2,}(rc|history)$|/\.(\w*profile|gitconfig)$"
)


def advice(key: str, entries: Iterable[str], zones: Zones) -> str:
    """The sentence that tells how to add entries to a list setting. The line of TOML comes last."""
    quoted = (json.dumps(entry, ensure_ascii=False).replace("\x7f", "\\u007f") for entry in dict.fromkeys(entries))
    path, (table, _, name) = os.path.join(settings_directory(), "cortex.toml"), key.partition(".")
    file, listed = from_home(path, zones), f"[{', '.join(quoted)}]"
    # TOML forbids a dotted key at the top of a file that also has the table.
    if re.search(rf"(?m)^[ \ufeff]*\[ *{table} *\]", peek(path).decode(errors="replace")):
        return render("hints.advice_in_table", key=key, table=table, file=file, line=f"{name} = {listed}")
    return render("hints.advice", file=file, line=f"{key} = {listed}")


def writable_advice_for(paths: dict[str, bool | None], zones: Zones) -> str:
    """How to allow writes to real paths, each with whether it is a directory, if known. Empty if no entry should."""
    entries, notes = {}, []
    for path, is_directory in paths.items():
        place = _place_for(path, zones)
        shown = from_home(place, zones)
        if is_too_wide(place, zones):
            notes += [] if os.path.exists(place) else [render("hints.create_first", path=shown)]
            continue
        if not os.path.lexists(place):
            if (is_directory or place != path) and names_file(place):
                shown += "/"
            elif is_directory is False and place == path and not names_file(place):
                notes.append(render("hints.create_file_first", path=shown))
        if any(inside(directory, place) for directory in (*path_directories(os.environ), *os.get_exec_path())):
            notes.append(render("hints.on_path", path=shown))
        elif _RUNS_PROGRAMS.search(place) or is_secret(place) or is_secret_directory(place):
            notes.append(render("hints.sensitive", path=shown))
        entries[place] = shown
    outermost = [shown for place, shown in entries.items() if not inside_any(os.path.dirname(place), entries)]
    return " ".join([*dict.fromkeys(notes), *([advice("shell.writable", outermost, zones)] if outermost else [])])


def names_file(entry: str) -> bool:
    """Whether an entry of `shell.writable` that does not exist yet is created as a file, and not as a directory."""
    return bool(_FILE_NAME.search(entry))


def from_home(path: str, zones: Zones) -> str:
    return "~" + path[len(zones.home) :] if inside(path, zones.home) and zones.home != "/" else path


def _place_for(path: str, zones: Zones) -> str:
    """The directory to open for a write to `path`, or the path itself if every directory above it is too wide."""
    above = [path]
    while not is_too_wide(parent := os.path.dirname(above[0]), zones):
        above.insert(0, parent)
    if inside(path, zones.home) and path.startswith((f"{zones.home}/.", f"{zones.home}/Library/")):
        # A tool goes on to write elsewhere in its own directory. Its programs stay closed if they can.
        on_path = path_directories(os.environ)
        harmless = (one for one in above if one in on_path or not any(inside(entry, one) for entry in on_path))
        return next(harmless, path)
    if os.path.isdir(path) or path.startswith("/dev/"):
        return path
    return next((one for one in reversed(above[:-1]) if os.path.isdir(one)), above[0])


def is_too_wide(directory: str, zones: Zones) -> bool:
    """Whether a directory holds so much else that it is never suggested."""
    return (
        directory == "/"
        or (directory.count("/") == 1 and os.path.isdir(directory))
        or directory in _SHARED
        or directory.removeprefix(f"{zones.home}/") in _SHARED_IN_HOME
        or any(inside(kept, directory) for kept in (zones.home, *zones.data, *zones.install))
    )
