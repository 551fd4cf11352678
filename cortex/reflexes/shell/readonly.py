"""Recognize the commands that are known to change no file.

They need no checkpoint, and are allowed in read-only mode. A mistake here loses an undo, so anything doubtful counts as
a change.
"""

from cortex.reflexes.paths import is_stream
from cortex.reflexes.shell.model import CMDLET, Call, ScriptAnalysis, is_known
from cortex.reflexes.shell.options import flag_set

_ALWAYS_READ_ONLY = flag_set(
    ": [ test true false echo printf pwd cd pushd popd exit sleep export local read set unset ls cat tac nl head tail "
    "wc cut tr paste comm cmp diff grep egrep fgrep jq stat du df basename dirname realpath readlink which type "
    "whoami id uname nproc printenv seq ps od hexdump strings column rev fold md5sum sha1sum sha256sum date"
)
# The command that one of these runs is a call of its own, and is checked separately.
_WRAPPERS = flag_set("command timeout nice env xargs")
# These programs only read, unless a flag starts with one of the prefixes.
_WRITING_FLAGS = {
    "sort": ("-o", "--o", "--compress"),
    "rg": ("--pre", "--hostname-bin"),
    "tree": ("-o", "-R"),
    "file": ("-C", "--compile"),
    "find": ("-delete", "-fprint", "-fls"),
}
_FILE_UTILITIES = flag_set("rm rmdir mv cp ln mkdir touch tee truncate chmod sed nohup wait")
_GIT = flag_set(
    "status diff log show blame grep ls-files ls-tree rev-parse rev-list describe shortlog cat-file merge-base "
    "check-ignore for-each-ref show-ref name-rev version"
)
_GIT_LISTING = flag_set("-a -r -v -vv -l --all --list --show-current --remotes --verbose")
_HARMLESS_VARIABLES = ("LC_", "LANG", "TZ", "NO_COLOR", "COLUMNS", "TERM", "IFS")


def only_reads(analysis: ScriptAnalysis) -> bool:
    """Whether a script only reads. Setting a variable such as `PATH` counts as a change, since it alters what runs."""
    return (
        not analysis.has_unknown_program
        and all(_call_only_reads(call) for call in analysis.calls)
        and all(access.touch in ("read", "scan") or is_stream(access.path) for access in analysis.accesses)
        and all(name.islower() or name.startswith(_HARMLESS_VARIABLES) for name in analysis.assigned)
    )


def named_writes(analysis: ScriptAnalysis) -> tuple[list[str], bool]:
    """The paths and globs that a script is seen to change, and whether it can change no other.

    A path stands for all that is below it too, unless it ends in a slash.
    """
    writes = (access for access in analysis.accesses if access.touch not in ("read", "scan"))
    paths = [access.path.rstrip("/") + ("/" if access.touch == "mkdir" else "") or "/" for access in writes]
    is_complete = (
        not analysis.has_unknown_program
        and all(map(is_known, paths))
        and all(_call_only_reads(call) or _changes_only_operands(call) for call in analysis.calls)
    )
    return list(filter(is_known, paths)), is_complete


def _changes_only_operands(call: Call) -> bool:
    is_fed = call.parent is not None and call.parent.name in ("xargs", "find", CMDLET)
    is_plain = call.program == call.name and not is_fed and all(map(is_known, call.args))
    return is_plain and call.name in _FILE_UTILITIES and (call.name != "ln" or len(call.operands) > 1)


def _call_only_reads(call: Call) -> bool:
    name = call.name
    if name == CMDLET:
        return True
    if call.program not in (name, f"/bin/{name}", f"/usr/bin/{name}"):
        return False
    if name in _ALWAYS_READ_ONLY:
        return name != "printf" or call.args[:1] != ["-v"]
    # An argument that is not known may be any flag, or any command.
    if not all(is_known(arg) for arg in call.args):
        return False
    flags = call.options.flags
    if name in _WRITING_FLAGS:
        return not any(flag.startswith(_WRITING_FLAGS[name]) for flag in flags)
    if name == "git":
        settings = set(call.options.values.get("git -c", ())) - {"core.quotepath=false"}  # others may name a program
        if settings or any(flag.startswith(("--ou", "--ext", "--op", "-O")) for flag in flags):
            return False
        is_listing = call.operands in (["branch"], ["tag"], ["remote"], ["stash", "list"]) and flags <= _GIT_LISTING
        return call.args == ["--version"] or is_listing or (bool(call.operands) and call.operands[0] in _GIT)
    if name == "sed":
        return flags <= {"-n"} and bool(call.operands) and not call.operands[0].strip("0123456789,$pq;")
    if name in ("bash", "sh"):
        return call.args[:1] == ["-c"]
    return name in _WRAPPERS or (name == "uniq" and not call.operands)
