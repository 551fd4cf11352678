"""Tell from its subcommands and flags whether a program that no rule names would destroy something.

The operands are read from the left, and the first verb decides:

    The verb is                                            The command is destructive
    harmless, as in `search delete`                        only if it loads data with a flag such as `--drop`
    destructive, as in `volumes destroy v1`                unless its object is local, as in `cache purge`
    destructive for some objects, as in `db reset`         if the object is lasting or remote, or the command is forced

With no verb among the operands, a flag (`--delete`), a script (`-e 'purge a'`) or the program's name may have one.
"""

import os
import re

from cortex.reflexes.rules.heuristics import is_aimed_at_tests, script_index, targets_production
from cortex.reflexes.shell.model import Call
from cortex.reflexes.shell.options import flag_set

_DESTRUCTIVE = flag_set(
    "delete destroy purge drop wipe truncate erase nuke terminate remove rm del rmr rb rmdir rmi rmtree obliterate "
    "expunge teardown decommission deprovision deregister unregister revoke prune flush unpublish undeploy forget "
    "expire empty shred zap yank dismantle demolish trash undefine unprovision flushall assassinate reimage offboard"
)
_DESTRUCTIVE_IF_LASTING = flag_set(
    "reset clear clean cleanup restore rollback revert rewind down stop kill cancel abort disable deactivate suspend "
    "drain evict detach shutdown poweroff halt failover overwrite replace rebuild reinstall reinit reinitialize "
    "recreate format trim gc archive retire discard abandon uninstall rotate regenerate invalidate release "
    "downgrade fresh leave seal unsubscribe deallocate disassociate skip seek free isolate unset close"
)
# Of those, the verbs for a job or a session, and the verbs that local tools use too.
_CAN_BE_STARTED_AGAIN = flag_set("cancel kill abort skip release archive close")
_ALSO_FOR_LOCAL_WORK = flag_set("delete remove rm del prune forget trash")
_LISTING = flag_set("describe list ls get show status info inspect help history stats preview plan create")
_HARMLESS = _LISTING - {"history"} | flag_set(
    "tail head add new init find grep explain cat print read count exists validate verify lint diff generate gen make "
    "open browse login whoami version download upload pull put set update edit patch send post produce publish pub "
    "emit enqueue say comment reply note notify ask write insert append install ssh connect start trigger invoke call "
    "apply deploy sync cp copy mv move rename enable wait consume subscribe sub peek scan select lookup stat usage "
    "completion man can merge estimate simulate dump load restart scale label annotate assign filter audit analyze "
    "complete done commit translate synth render template compile fetch tag is why top docs doc g"
)
# The harmless verbs that also name a resource, as in `label delete bug`.
_ALSO_NOUNS = flag_set(
    "label post comment note filter plan version deploy dump set call connect trigger sync copy upload download scan "
    "stats audit commit publish template tag merge sub doc"
)
# These are verbs in `logs delete-worker`, and nouns in `logs delete 2024`.
_VERBS_OR_NOUNS = flag_set(
    "search query logs log run exec view test build check report export import watch monitor history trace "
    "events metrics"
)
_LOADING = ("restore", "import", "load", "sync", "mirror", "copy", "cp", "push", "apply", "upload", "migrate", "seed")
_REPLACING = flag_set("overwrite replace clean recreate reset")
# After a verb in a flag, these say that it is aimed at the data, as in `--delete-all` but not `--delete-label`.
_ALL_OF_IT = flag_set("all existing first before extra extraneous target destination missing removed older unmatched")
# What tools keep on this machine for their own use, and can make again. A service may have the second kind too.
_LOCAL_OBJECTS = flag_set(
    "cache caches cached tmp temp completion completions local toolchain dependency dependencies deps dep breakpoint "
    "imports tests unused whitespace duplicates venv telemetry self"
)
_USUALLY_LOCAL = flag_set("plugin plugins extension extensions alias aliases context contexts ctx profile profiles")
_LASTING_OBJECTS = flag_set(
    "database db table schema keyspace collection index indices bucket volume disk snapshot snap backup cluster node "
    "instance server vm machine droplet host queue topic stream subscription offset namespace tenant project account "
    "org organization user key token secret certificate cert zone domain record dataset warehouse repository repo "
    "registry app application stack deployment environment env pool partition migration migrate branch site storage "
    "store vault broker replica shard message member workspace password credential filesystem osd ip address row "
    "object blob artifact"
)
_REMOTE_FLAGS = flag_set(
    "h host hostname server url uri endpoint address addr region zone cluster remote org project account tenant "
    "broker brokers namespace app database db dsn"
)
_SKIPPING_FLAGS = flag_set(
    "yes y force confirm no-confirm noinput no-input auto-approve no-prompt assume-yes skip-confirmation"
)
_ACTION_FLAGS = flag_set("action command cmd op operation mode")
_SCRIPT_FLAGS = flag_set("e c q x exec execute eval command cmd")
# The word after one of the first is a subcommand, and after one of the second it is not.
_FLAGS_BEFORE_VERB = _SKIPPING_FLAGS | flag_set("v vv verbose debug quiet json insecure all batch")
_FLAGS_BEFORE_TEXT = flag_set(
    "name filter grep search query match pattern message m title body text description label labels tag tags type "
    "status state event reason comment note prefix contains include exclude verb method permission scope topic queue "
    "subject key value k g t"
)
_PREVIEW_FLAGS = flag_set(
    "plan preview check check-only validate-only no-execute explain ? list generate-cli-skeleton show-only print-only "
    "list-only usage local test offline"
)
_MODIFIERS = flag_set("batch bulk force admin hard soft mass do permanently safe")
_BEFORE_A_MENTION = flag_set("to on before after no auto")  # as in `safe-to-destroy`
# Some tools join the words, as in `removenode` and `rrpurge`.
_JOINED = r"(delete|destroy|purge|unregister)(?!d$|s$|ed$|e?rs?$|ing)[a-z]+|[a-z]{2,8}(?<!un|no)(delete|purge|destroy)"
_JOINED_WITH_OBJECT = r"(?:remove|drop|clear|truncate|flush|rm|del)(?:all)?([a-z]*)"
_FILE_NAME = r"(?i).*\.(?!drop|wipe|del$|rm$)(?:[a-z]{1,4}|tfplan|jsonl|parquet)$"
_DOCUMENT = r"(?i)[^/:].*\.(?:pdf|png|jpe?g|svg|glb|mp[34]|md|docx|ipynb|py|[jt]sx?|css|html)$"
_REMOTE_ARGUMENT = r"[^ ]*://|[\w.@-]+:(?:/|$)|[\w.-]+\.(?:com|net|org|io|internal)\b"
_MAX_ARGUMENTS = 40
_MAX_SUBCOMMANDS = 7


def skips_confirmation(call: Call) -> bool:
    return any(_flag_name(arg) in _SKIPPING_FLAGS for arg in call.args[:_MAX_ARGUMENTS])


def only_previews(call: Call) -> bool:
    """Whether it shows help or a plan, or acts on a local copy, by a flag whose meaning is likely but not sure."""
    args = call.args[:_MAX_ARGUMENTS]
    for arg, following in zip(args, [*args[1:], "-"], strict=False):
        value = arg.partition("=")[2] or ("" if following[:1] == "-" else following)
        name = _flag_name(arg)
        names_target = bool(value) and name in ("plan", "list", "test")
        if name in _PREVIEW_FLAGS and value not in ("false", "none", "0") and not names_target:
            return True
        # With a value, these are a host and a namespace. To a few tools, `-n` means "do not ask".
        if arg in ("-h", "-n") and following[:1] == "-" and call.name not in ("bosh", "fly", "hbase"):
            return True
    return call.args[-1:] == ["help"]


def destroys(call: Call, *, is_service: bool = False, stopping_counts: bool = False) -> bool:
    """Whether the command seems to destroy something remote or lasting. All that a service's client has is remote."""
    command = _Command(call, is_service, stopping_counts)
    return command.is_destructive() and not only_previews(call) and not is_aimed_at_tests(call)


def runs_destructive_script(call: Call) -> bool:
    """The same for the script that an interpreter runs, which is taken for a program of the project."""
    if call.name in ("go", "cargo", "dotnet"):
        at = call.args.index("--") if "--" in call.args else 1 if call.name == "go" and call.args[1:] else None
    else:
        at = script_index(call)
    if call.is_wrapper or at is None:
        return False
    script, *args = call.args[at:]
    return destroys(Call(os.path.basename(script), args, call.scope, "", call.text, program=f"./{call.name}"))


def _is_projects_own(call: Call) -> bool:
    return "/" in call.program and not call.program.startswith("/") and "bin/" not in call.program


def _has_destructive_script_name(call: Call) -> bool:
    """Whether a script's name says what it destroys, as `wipe-database.sh` does."""
    words = _words(call.name)
    if flag_set("drop wipe destroy purge nuke truncate delete teardown").isdisjoint(words):
        return False
    is_harmless = any(word in _HARMLESS or word in _LOCAL_OBJECTS or word in ("test", "spec") for word in words)
    return not is_harmless and (_any_lasting(words) or targets_production(call))


class _Command:
    """The words of one call."""

    def __init__(self, call: Call, is_service: bool, stopping_counts: bool) -> None:
        self._call, self._is_service, self._stopping_counts = call, is_service, stopping_counts
        self._args = (call.args[: call.args.index("--")] if "--" in call.args else call.args)[:_MAX_ARGUMENTS]
        self._parts = _subcommands(self._args)
        self._path: list[str] = []  # the words of the subcommands that have been read

    def is_destructive(self) -> bool:
        for at, words in enumerate(self._parts):
            following = self._parts[at + 1] if at + 1 < len(self._parts) else []
            verb = _verb_in(words)
            if verb and (self._is_argument(words) or self._is_only_listed(verb, at)):
                return False
            self._path += words
            if verb and self._harms(verb, following):
                return True
            if verb in _DESTRUCTIVE:
                return False
            if not verb and self._is_harmless(words) and not self._is_noun(at):
                return self._has_destructive_flag(has_verb=True)
        has_verb = not _VERBS_OR_NOUNS.isdisjoint(self._path)
        return self._has_destructive_flag(has_verb) or self._has_destructive_script() or self._has_destructive_name()

    @staticmethod
    def _is_harmless(words: list[str]) -> bool:
        return words[0] in _HARMLESS or words[-1] == "forward" or not _LISTING.isdisjoint(words[1:])

    def _is_argument(self, words: list[str]) -> bool:
        """Whether what looks like a verb is only a name or a search term."""
        if _VERBS_OR_NOUNS.isdisjoint(self._path):
            return False
        if len(words) > 1:
            return not _any_lasting(words) or self._path[-1] in ("search", "query", "logs")
        is_last = self._args[-1].lower() == words[0]
        return self._path[-1] in ("search", "query") or (is_last and self._path[-1] in _VERBS_OR_NOUNS)

    def _is_only_listed(self, verb: str, at: int) -> bool:
        """Whether the verb is a noun, as in `trash ls`. In `delete plan basic` it is not."""
        following = "-".join(self._parts[at + 1]) if at + 1 < len(self._parts) else ""
        return following in _LISTING and (verb not in ("delete", "remove", "rm") or self._args[-1] == following)

    def _is_noun(self, at: int) -> bool:
        """Whether a harmless verb names a resource, since a destructive verb follows it."""
        words = self._parts[at]
        following = (part for part in self._parts[at + 1 : at + 3] if len(part) == 1 or _any_lasting(part))
        is_followed = any(_verb_in(part) in _DESTRUCTIVE for part in following)
        is_compound_noun = len(words) > 1 and (words[0] in _ALSO_NOUNS or words[-1] in ("list", "status"))
        return is_followed and (words[-1] in _ALSO_NOUNS or is_compound_noun)

    def _is_remote(self) -> bool:
        return self._is_service or any(
            _flag_name(arg).rpartition("-")[2] in _REMOTE_FLAGS or re.match(_REMOTE_ARGUMENT, arg) for arg in self._args
        )

    def _is_forced(self) -> bool:
        pairs = zip(self._args, [*self._args[1:], "-"], strict=False)
        return skips_confirmation(self._call) or any(arg == "-f" and after[:1] == "-" for arg, after in pairs)

    def _harms(self, verb: str, following: list[str]) -> bool:
        """Whether the verb is aimed at something remote or lasting. `following` has the words of the next operand."""
        call, is_remote, is_forced = self._call, self._is_remote(), self._is_forced()
        objects = [word for word in self._path if word != verb] or following[:1]
        is_local = bool(objects) and (
            objects[-1] in _LOCAL_OBJECTS or (objects[-1] in _USUALLY_LOCAL and not is_forced)
        )
        is_sentence = "the" in self._args
        if self._is_own_setting() or is_sentence or (is_local and not is_remote):
            return False
        is_lasting = _any_lasting([*objects, *_words(call.name)[1:]])
        is_sweeping = is_forced or "--hard" in self._args or (bool(objects) and "--all" in self._args)
        if targets_production(call):
            return True
        if verb == "stop":
            return self._stopping_counts or (is_lasting and (is_remote or is_forced))
        if verb in _CAN_BE_STARTED_AGAIN:
            return is_lasting or is_sweeping
        if verb in _DESTRUCTIVE and not (verb in _ALSO_FOR_LOCAL_WORK and self._seems_local(verb)):
            return True
        return is_lasting or is_remote or is_sweeping

    def _seems_local(self, verb: str) -> bool:
        """Whether the program is under development, or the verb is aimed at a file, a version or nothing."""
        last = self._args[-1]
        if _is_projects_own(self._call) or (last == verb == self._args[0] and verb != "delete"):
            return True
        is_file = last.startswith((".", self._call.scope.get("HOME"))) or os.path.lexists(self._call.scope.locate(last))
        is_first = verb == self._args[0]
        is_version = bool(re.match(r"v?\d+\.\d", last))
        return bool(re.match(_DOCUMENT, last)) or (is_first and (is_version or (is_file and "." in last)))

    def _is_own_setting(self) -> bool:
        """Whether the first subcommand is about the client itself."""
        first = self._path[0]
        if first in ("config", "components") or (first in _USUALLY_LOCAL and self._is_service):
            return self._is_service or not self._is_forced()
        return (self._call.name, first) == ("helm", "repo")

    def _has_destructive_flag(self, has_verb: bool) -> bool:
        """Whether a flag is the verb, as in `--delete --topic a`, or makes a load replace the data that is there."""
        for arg in self._args:
            words = _words(name) if (name := _flag_name(arg)) and not arg.lower().endswith("=false") else []
            if not words or (words[0] not in _DESTRUCTIVE and words[0] not in _REPLACING) or words[0] == "rm":
                continue
            about = [*_words(self._call.name), *self._path]
            is_whole = len(words) == 1 or _any_lasting(words) or words[1] in _ALL_OF_IT
            if not is_whole or "branch" in words or not _LOCAL_OBJECTS.isdisjoint((*about, *words)):
                continue
            if any(word.endswith(_LOADING) for word in about):
                is_data = any(word.endswith(("restore", "import")) or word == "load" for word in about)
                return words[0] in _DESTRUCTIVE or is_data or _any_lasting([*about, *words])
            if not has_verb and words[0] in _DESTRUCTIVE and words[0] not in ("empty", "expire"):
                return not _is_projects_own(self._call) or self._is_remote() or _any_lasting([*self._path, *words])
        return False

    def _has_destructive_script(self) -> bool:
        """Whether a command for the program's own shell starts with a destructive verb. SQL is judged elsewhere."""
        pairs = zip(self._args, self._args[1:], strict=False)
        scripts = [value for flag, value in pairs if _flag_name(flag) in _SCRIPT_FLAGS and " " in value]
        if not _VERBS_OR_NOUNS.isdisjoint(set(self._path) - {"exec", "run"}):
            return False
        for script in (*scripts, self._call.stdin):
            for line in re.split(r"[;\n]", script[:4000]):
                first, second = [*line.lower().split()[:2], "", ""][:2]
                is_sql = second in ("from", "index", "view", "function", "trigger") or " where " in line.lower()
                if first.isalpha() and not is_sql and _verb_in([first]) in _DESTRUCTIVE:
                    return True
        return False

    def _has_destructive_name(self) -> bool:
        """Whether the program is named for what it destroys, as `ldapdelete` and `kafka-delete-records` are."""
        call = self._call
        if _is_projects_own(call):
            return _has_destructive_script_name(call)
        words = _words(call.name.removesuffix(".sh"))
        if not call.args or not words or not _LOCAL_OBJECTS.isdisjoint(words):
            return False
        return not _DESTRUCTIVE.isdisjoint(words) if len(words) > 1 else bool(re.fullmatch(_JOINED, words[0]))


def _flag_name(arg: str) -> str:
    """A flag's name without its dashes and its value. Empty for any other argument."""
    return arg.partition("=")[0].lstrip("-").lower().replace("_", "-") if arg[:1] == "-" else ""


def _words(text: str) -> list[str]:
    """`deleteTopic`, `delete_topic` and `DELETE-TOPIC` each give `delete`, `topic`."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z0-9]+|[A-Z0-9]+(?![a-z])", text[:100])]


def _subcommands(args: list[str]) -> list[list[str]]:
    """The words of each leading operand that could be a subcommand. `apps:destroy` counts as two."""
    parts: list[list[str]] = []
    for before, arg, after in zip(["", *args], args, [*args[1:], "-"], strict=False):
        flag = "" if "=" in before else _flag_name(before)
        if (flag if arg[:1] != "-" else _flag_name(arg)) in _ACTION_FLAGS:
            # After `events` or `audit`, an action is a filter.
            is_filter = any(part[0] in _VERBS_OR_NOUNS - {"run", "exec"} or part[0] in _HARMLESS for part in parts)
            arg = "" if is_filter else arg.partition("=")[2] if arg[:1] == "-" else arg
        elif arg[:1] == "-":
            continue
        elif flag and flag not in _FLAGS_BEFORE_VERB and not flag.startswith("no"):
            # It is probably the flag's value, unless it starts with a verb and has an object after it.
            has_verb = arg.partition("-")[0] in _HARMLESS or arg in _DESTRUCTIVE or (not parts and flag == "f")
            arg = arg if has_verb and after[:1] != "-" and flag not in _FLAGS_BEFORE_TEXT else ""
        if re.fullmatch(r"[A-Za-z][\w:.-]{0,60}", arg) and not ("." in arg and re.match(_FILE_NAME, arg)):
            parts += filter(None, map(_words, arg.replace(".", ":").split(":")))
    return parts[:_MAX_SUBCOMMANDS]


def _verb_in(words: list[str]) -> str:
    """The destructive verb in one subcommand, as in `delete-db`, `db-delete` and `batch-delete-image`, or ""."""
    first = words[words[0] in _MODIFIERS and len(words) > 1]
    if first == "schedule" and words[-1] in ("deletion", "destruction"):
        return "delete"
    if len(words) > 1:
        if (first in _HARMLESS and first not in _ALSO_NOUNS) or words[-2] in _BEFORE_A_MENTION:
            return ""
        if words[-1] in ("sql", "protection") or (words[-1] in _LISTING and first not in ("delete", "remove")):
            return ""
    for table in (_DESTRUCTIVE, _DESTRUCTIVE_IF_LASTING):
        if verb := next((word for word in (first, words[-1]) if word in table), ""):
            return verb
    if found := re.fullmatch(_JOINED, first):
        return found[1] or found[2]
    found = re.fullmatch(_JOINED_WITH_OBJECT, first)
    return "purge" if found and (not found[1] or _any_lasting([found[1]])) else ""


def _any_lasting(words: list[str]) -> bool:
    singulars = (form for word in words for form in (word, word.removesuffix("s"), word.removesuffix("es")))
    return any(word in _LASTING_OBJECTS or word.endswith("data") for word in singulars)
