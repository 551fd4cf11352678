"""The default handler: what a program prints, as far as that can be told without running it.

The output matters when it becomes another command's arguments or code, as in `rm -rf $(pwd)` and `curl ... | sh`.
"""

import os
import re

from cortex.bash.words import unescape
from cortex.reflexes.shell.model import (
    AROUND_FILE,
    FETCHED,
    FILE,
    NAME,
    OPAQUE,
    UNKNOWN,
    Call,
    Walker,
    is_known,
    names_file,
)
from cortex.reflexes.shell.options import flag_set

_DOWNLOADERS = ("curl", "wget", "http", "https", "xh", "fetch", "aria2c", "nc", "ncat")
_SILENT = flag_set(": true false test [ mkdir rm cp mv touch chmod sleep exit return")
_FILTERS = flag_set("grep egrep fgrep rg head tail")
_PASSING_THROUGH = flag_set("sort uniq tac tr envsubst dos2unix pv")
_PRINTING_A_NAME = flag_set(
    "date whoami id hostname uname uuidgen nproc seq wc basename sha256sum sha1sum md5sum shasum"
)
_EDITING = flag_set("cut sed awk")
_GIT_PRINTS = {
    **dict.fromkeys(("rev-parse", "describe", "branch"), NAME),
    **dict.fromkeys(("ls-files", "diff", "grep"), FILE),
    **dict.fromkeys(("status", "ls-tree", "diff-tree", "diff-index", "diff-files"), AROUND_FILE),
}


def printed(walker: Walker, call: Call) -> str:
    """The output of a call, with placeholders for what is not known."""
    name = call.name
    if name in _SILENT:
        return ""
    if name == "echo":
        text = " ".join(call.args[1:] if call.args and call.args[0] in ("-n", "-e", "-ne", "-en") else call.args)
        return (unescape(text) if call.args[:1] != ["-n"] and call.has("-e") else text) + "\n"
    if name == "printf":
        return _printf(walker, call.args[1:] if call.args[:1] == ["--"] else call.args)
    if name == "cat":
        return "".join(walker.content(path, call) for path in call.operands or ["-"])
    if name == "tee":
        for path in call.operands:
            walker.store(path, call.scope, call.stdin, append=call.has("-a"))
        return call.stdin
    if name in _DOWNLOADERS:
        return _download(walker, call)
    if name in _PRINTING_A_NAME:
        return NAME + "\n"
    if FETCHED in call.stdin:
        return FETCHED
    return _paths(call) or UNKNOWN


def unknown(call: Call) -> str:
    """The placeholder for output that cannot be told. A column cut from a list of files still names files."""
    return AROUND_FILE if call.name in _EDITING and names_file(call.stdin) else UNKNOWN


def _printf(walker: Walker, args: list[str]) -> str:
    if not args:
        return ""
    pieces = re.split(r"%[-\d.]{0,9}[sbdq]", unescape(args[0]))
    values, slots = args[1:], len(pieces) - 1
    if not slots:
        return pieces[0]
    walker.spend(len(args[0]) * (len(values) // slots + 1))
    values += [""] * (-len(values) % slots if values else slots)
    return "".join(
        pieces[at % slots] + value + (pieces[-1] if (at + 1) % slots == 0 else "") for at, value in enumerate(values)
    )


def _download(walker: Walker, call: Call) -> str:
    """Mark the output of a downloader, or the files that it saves, as coming from the network."""
    files = call.options.of("-o", "--output") if call.name == "curl" else call.options.of("-O", "--output-document")
    if not files and (call.name == "wget" or call.has("-O", "--remote-name")):
        files = [url.partition("?")[0].rpartition("/")[2] for url in call.operands if "/" in url]
    for path in files:
        walker.store(path, call.scope, FETCHED)
    return FETCHED if not files or "-" in files or "/dev/stdout" in files else UNKNOWN


def _paths(call: Call) -> str:
    """The output of the programs that print paths, which another command may then act on."""
    scope, name = call.scope, call.name
    if name == "pwd":
        return scope.cwd
    if name == "git":
        if "--show-toplevel" in call.args:
            return scope.get("@root")
        if "--git-dir" in call.args[1:]:
            return scope.get("@root") + "/.git"
        listed = AROUND_FILE if call.has("--name-only", "--name-status") else ""
        return _GIT_PRINTS.get(call.operands[0], listed) if call.operands else ""
    if name == "mktemp":
        directories = call.options.of("-p", "--tmpdir")
        if call.operands and not directories and not call.has("-t", "--tmpdir"):
            return call.operands[0] + NAME
        return f"{directories[0] if directories else scope.get('TMPDIR')}/{NAME}"
    if name in ("realpath", "readlink") and call.operands:
        return scope.locate(call.operands[0])
    if name == "dirname" and call.operands:
        path = call.operands[0]
        return UNKNOWN if path.startswith(OPAQUE) else os.path.dirname(path.rstrip("/")) or "."
    if name == "which":
        return "\n".join(f"/usr/bin/{program}" for program in call.operands)
    if name == "ls":
        is_listed_whole = call.has("-d") or any("*" in path for path in call.operands)
        return "\n".join(call.operands) if is_listed_whole else NAME if call.operands else "*"
    if name in _FILTERS:
        if call.has("-l", "-L", "--files", "--files-with-matches"):
            return "\n".join(f"{path}/{NAME}" for path in call.operands[1:] or ["."])
        return call.stdin if call.has("-v") else re.sub(r"(?m)(?<![^/\n])\*$", NAME, call.stdin)
    if name == "base64" and call.has("-d", "--decode", "-D") and is_known(call.stdin):
        return _decoded(call.stdin)
    return call.stdin if name in _PASSING_THROUGH else ""


def _decoded(text: str) -> str:
    import binascii

    try:
        return binascii.a2b_base64(text).decode()
    except ValueError:
        return UNKNOWN
