"""Tell from its subcommands and flags whether a program that no rule names would destroy something.

The operands are read from the left, and the first verb decides:

    The first verb is                                        Verdict
    harmless, as in `search delete`                          pass, unless a flag such as `--drop` goes with a load
    destructive, as in `volumes destroy v1`                  ask, unless its object is local, as in `cache purge`
    destructive only for some objects, as in `db reset`      ask if the object is lasting, or a flag skips a confirmation

With no verb among the operands, a flag (`--delete`) or the program's own name (`ldapdelete`) may be one.
"""

import os
import re

from cortex.reflexes.rules.heuristics import is_aimed_at_tests, script_words, targets_production
from cortex.reflexes.shell.model import Call
from cortex.reflexes.shell.options import flag_set

_DESTRUCTIVE = (
    "delete destroy purge drop wipe truncate erase nuke terminate remove rm del rmr rb rmdir rmi rmtree deletefile "
    "obliterate expunge teardown decommission deprovision deregister unregister revoke prune flush unpublish undeploy "
    "forget expire empty shred zap yank dismantle demolish annihilate eradicate exterminate trash undefine unprovision "
    "flushall flushdb deleteall dropall assassinate reimage destory unenroll offboard"
)
_DESTRUCTIVE_IF_LASTING = (
    "reset clear clean cleanup restore rollback revert rewind down stop kill cancel abort disable deactivate suspend "
    "drain evict detach shutdown poweroff halt failover overwrite replace rebuild reinstall reinit reinitialize recreate "
    "format trim gc vacuum archive retire discard abandon uninstall rotate regenerate invalidate unlink release "
    "downgrade fresh leave seal close unset resync skip exclude"
)
_HARMLESS = (
    "describe list ls get show status tail head help create add new init info inspect find grep explain cat print "
    "read count exists validate verify lint diff plan preview generate gen make open browse login whoami version "
    "download upload pull put set update edit patch send post produce publish pub emit enqueue say comment reply note "
    "notify ask write insert append install ssh connect start trigger invoke call apply deploy sync cp copy mv move "
    "rename enable wait consume subscribe sub peek scan select lookup stat stats usage completion man can merge estimate "
    "simulate dump load restart scale label annotate assign filter audit analyze whatis complete done commit translate"
)
# These are verbs in `logs delete-worker`, and nouns in `logs delete 2024`.
_VERBS_OR_NOUNS = (
    "search query logs log run exec view test build check docs doc report export import watch monitor history trace "
    "events metrics top"
)
# A load that is given one of these flags destroys what was there.
_LOADING = "restore import load sync mirror copy cp push apply deploy upload migrate seed replicate create init up"
_REPLACING_FLAGS = (
    "delete drop purge wipe truncate prune destroy overwrite replace clean recreate reset allow-destructive"
)
# What tools keep on this machine for their own use, and can make again.
_LOCAL_OBJECTS = (
    "cache caches cached tmp temp plugin plugins extension extensions addon-cache alias aliases completion completions "
    "context contexts ctx profile profiles local toolchain dependency dependencies deps dep package-cache lock locks "
    "breakpoint imports unused whitespace comments duplicates venv hook hooks telemetry watch bookmark self"
)
_LASTING_OBJECTS = (
    "database db table schema keyspace collection index indice indexe bucket volume disk snapshot backup cluster node "
    "instance server vm machine droplet host queue topic stream subscription offset namespace tenant project account "
    "org organization user key token secret certificate cert zone domain record dataset warehouse repository repo "
    "registry app application service stack deployment environment pool partition data migration migrate branch site "
    "storage store vault broker replica shard message member release workspace password credential filesystem osd"
)
_REMOTE_FLAGS = (
    "host hostname server url uri endpoint address addr region zone cluster remote org project account tenant "
    "bootstrap-server broker brokers namespace app database db dsn"
)
_SKIPPING_FLAGS = "yes y force confirm no-confirm noinput no-input auto-approve no-prompt assume-yes skip-confirmation"
# The word after one of the first is a subcommand, and after one of the second it is not.
_FLAGS_BEFORE_VERB = (
    f"{_SKIPPING_FLAGS} v vv verbose debug quiet q json insecure all batch non-interactive action command cmd op "
    "operation mode"
)
_FLAGS_BEFORE_TEXT = (
    "name filter grep search query match pattern message m title body text description label labels tag tags type "
    "status state event reason comment note prefix contains include exclude verb method permission scope topic queue "
    "subject key value k g t"
)
_PREVIEW_FLAGS = (
    "dry-run dryrun dry plan preview simulate whatif what-if check check-only validate-only no-execute explain ? list "
    "generate-cli-skeleton show-only print-only list-only usage local"
)
_MODIFIERS = "batch bulk force admin hard soft mass auto do permanently safe"
_FILE_NAME = r"(?i).*\.(?:[a-z]{1,4}|tfplan|jsonl|parquet)$"
_MAX_OPERANDS = 7


def skips_confirmation(call: Call) -> bool:
    return not flag_set(_SKIPPING_FLAGS).isdisjoint(_flags(call))


def destroys(call: Call) -> bool:
    """Whether the command seems to destroy something remote or lasting."""
    if only_previews(call) or is_aimed_at_tests(call):
        return False
    before: list[str] = []  # the words of the subcommands so far
    parts = _subcommands(call)
    for at, words in enumerate(parts):
        is_followed = at + 1 < len(parts) or call.args[-1] != call.operands[-1] or len(parts) < len(call.operands)
        if verb := _verb_in(words):
            is_argument = bool(before) and before[-1] in flag_set(_VERBS_OR_NOUNS)
            if is_argument and (before[-1] in ("search", "query") or not is_followed):
                return False
            following = [word for part in parts[at + 1 : at + 2] for word in part]
            return _is_harmful(call, verb, before + words, following) or _has_destructive_flag(call, before + words)
        before += words
        if words[0] in flag_set(_HARMLESS) and not _is_noun_here(parts, at):
            return _has_destructive_flag(call, before)
    return _has_destructive_flag(call, before) or _has_destructive_name(call)


def is_destructive_script(call: Call) -> bool:
    """Whether a script's name says what it destroys, as `wipe-database.sh` does."""
    words = script_words(call)
    is_destructive = not flag_set("drop wipe destroy purge nuke truncate delete teardown").isdisjoint(words)
    is_harmless = not flag_set(f"{_HARMLESS} test tests spec check {_LOCAL_OBJECTS}").isdisjoint(words)
    return is_destructive and not is_harmless and _any_lasting(words) and not only_previews(call)


def only_previews(call: Call) -> bool:
    """Whether it shows help or a plan, or acts on a local copy, in one of the many spellings that tools have."""
    for arg, following in zip(call.args, [*call.args[1:], "-"], strict=False):
        name, _, value = _name_of(arg).partition("=")
        if arg[:1] == "-" and name in flag_set(_PREVIEW_FLAGS) and (value or following) not in ("false", "none", "0"):
            return True
        if arg in ("-h", "-n") and following[:1] == "-":  # with a value, they are a host and a namespace
            return True
    return call.args[-1:] == ["help"]


def _name_of(flag: str) -> str:
    return flag.lstrip("-").lower().replace("_", "-")


def _flags(call: Call) -> list[str]:
    return [_name_of(arg).partition("=")[0] for arg in call.args if arg[:1] == "-"]


def _words(text: str) -> list[str]:
    """`deleteTopic`, `delete_topic` and `DELETE-TOPIC` each give `delete`, `topic`."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z0-9]+|[A-Z0-9]+(?![a-z])", text)]


def _subcommands(call: Call) -> list[list[str]]:
    """The words of each leading operand that could be a subcommand. `apps:destroy` counts as two."""
    parts: list[list[str]] = []
    args = call.args[: call.args.index("--")] if "--" in call.args else call.args
    for at, arg in enumerate(args[: 4 * _MAX_OPERANDS]):
        flag = _name_of(args[at - 1]) if at and args[at - 1][:1] == "-" and "=" not in args[at - 1] else ""
        if arg[:1] == "-":
            name, _, arg = _name_of(arg).partition("=")
            arg = arg if name in ("action", "command", "op", "operation") else ""
        elif flag and not (flag in flag_set(_FLAGS_BEFORE_VERB) or flag.startswith("no-")):
            # It is probably the flag's value, unless it is a bare verb with its object after it.
            has_object = at + 1 < len(args) and args[at + 1][:1] != "-"
            arg = arg if has_object and flag not in flag_set(_FLAGS_BEFORE_TEXT) and _is_bare_verb(arg) else ""
        elif " " in arg and not parts and flag in ("", "command", "cmd"):
            arg = ""
        if re.fullmatch(r"[A-Za-z][\w:.-]{0,60}", arg) and not re.match(_FILE_NAME, arg):
            parts += filter(None, map(_words, re.split(r"[:.]", arg)))
    return parts[:_MAX_OPERANDS]


def _is_bare_verb(word: str) -> bool:
    return word in flag_set(_DESTRUCTIVE) or word in flag_set(_HARMLESS)


def _verb_in(words: list[str]) -> str:
    """The destructive verb in one subcommand, as in `delete-db`, `db-delete` and `batch-delete-image`, or ""."""
    if words[0] in flag_set(_HARMLESS) or words[0] in ("is", "can", "un", "no"):
        return ""
    if len(words) > 1 and words[-1] in ("status", "list", "preview", "plan", "protection", "info", "history", "stats"):
        return words[0] if words[0] in ("delete", "remove") and words[-1] in ("list", "plan", "history") else ""
    candidates = (words[words[0] in flag_set(_MODIFIERS) and len(words) > 1], words[-1])
    for table in (_DESTRUCTIVE, _DESTRUCTIVE_IF_LASTING):
        if verb := next((word for word in candidates if word in flag_set(table)), ""):
            return verb
    # Some tools join the words, as in `removenode` and `clearsnapshot`.
    joined = re.match(r"(delete|remove|destroy|purge|drop|clear|truncate|rm|del)(?:all)?([a-z]+)$", words[0])
    return joined[1] if joined and len(words) == 1 and _any_lasting([joined[2]]) else ""


def _is_noun_here(parts: list[list[str]], at: int) -> bool:
    """Whether a harmless verb is the name of a resource, as in `label delete bug` and `post delete 7`."""
    is_also_noun = parts[at][-1] in flag_set("label post comment note filter plan version deploy dump list set call")
    is_also_noun |= parts[at][0] in flag_set("connect trigger sync copy upload download scan stats audit commit")
    return is_also_noun and any(_verb_in(part[:1]) for part in parts[at + 1 : at + 3]) and parts[at] != ["list"]


def _any_lasting(words: list[str]) -> bool:
    lasting = flag_set(_LASTING_OBJECTS)
    return any(word in lasting or word.removesuffix("s") in lasting for word in words)


def _is_harmful(call: Call, verb: str, path: list[str], following: list[str]) -> bool:
    """`path` has the words of the subcommands up to the verb, and `following` those of the next operand."""
    local, flags = flag_set(_LOCAL_OBJECTS), _flags(call)
    is_remote = not flag_set(_REMOTE_FLAGS).isdisjoint(flags) or any("://" in arg for arg in call.args)
    objects = [word for word in path if word != verb] or following[:1]
    if not is_remote and (path[0] == "config" or (objects and objects[-1] in local) or _names_only_files(call, verb)):
        return False
    if verb in flag_set(_DESTRUCTIVE):
        return True
    is_forced = skips_confirmation(call) or "all" in flags or "hard" in flags
    return _any_lasting(objects) or is_remote or targets_production(call) or (is_forced and bool(objects))


def _names_only_files(call: Call, verb: str) -> bool:
    """Whether all that follows the verb is files of the workspace, which undo can bring back."""
    if verb not in call.operands[:1] or call.options.doubtful or not (targets := call.operands[1:]):
        return False
    return all(path[:1] != "/" and "." in path and os.path.lexists(call.scope.locate(path)) for path in targets[-1:])


def _has_destructive_flag(call: Call, path: list[str]) -> bool:
    """Whether a flag is the verb, as in `--delete --topic a`, or makes a load replace the data that is there."""
    name = _words(call.name)
    is_load = any(word.endswith(tuple(flag_set(_LOADING))) for word in (*name, *path))
    has_verb = not flag_set(f"{_HARMLESS} {_VERBS_OR_NOUNS}").isdisjoint(path)
    for arg in call.args:
        if arg[:1] != "-" or arg.lower().endswith("=false") or not (words := _words(arg.partition("=")[0])):
            continue
        rest = [word for word in words[1:] if word not in ("all", "existing", "first", "before", "extra", "target")]
        if is_load and words[0] in flag_set(_REPLACING_FLAGS) and (not rest or _any_lasting(rest)):
            if words[0] in flag_set(_DESTRUCTIVE) or _any_lasting([*name, *path, *rest, *_flags(call)]):
                return True
        elif not has_verb and words[0] in flag_set(_DESTRUCTIVE) and words[0] not in ("rm", "empty", "expire"):
            if (not rest or _any_lasting(rest)) and flag_set(_LOCAL_OBJECTS).isdisjoint((*path, *name)):
                return True
    return False


def _has_destructive_name(call: Call) -> bool:
    """Whether the program is named for what it destroys, as `ldapdelete` and `kafka-delete-records` are."""
    if "/" in call.program and not call.program.startswith("/") and "bin/" not in call.program:
        return is_destructive_script(call)
    words = _words(call.name.removesuffix(".sh"))
    if not call.args or not flag_set(_LOCAL_OBJECTS).isdisjoint(words):
        return False
    is_joined = re.fullmatch(r"[a-z]{2,8}(?:delete|destroy|remove|purge|wipe|erase)|(?:delete|wipe)[a-z]+", call.name)
    return bool(is_joined) or (len(words) > 1 and not flag_set(_DESTRUCTIVE).isdisjoint(words))
