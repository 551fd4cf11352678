"""Judge access to paths by the built-in rules.

`PathJudge` judges one access to one path, whether a file operation or a shell command makes it. `file_findings` applies
it to a whole operation that is not a command.
"""

import os
from collections.abc import Callable, Iterator
from functools import cached_property

from cortex.config.trust.files import DIRECTORY, SETTINGS
from cortex.config.zones import Zone, Zones, inside, inside_any
from cortex.reflexes.rule import Finding, Rule
from cortex.reflexes.rules import files as rules
from cortex.types import Operation
from cortex.util.files import peek
from cortex.util.masking import has_mask
from cortex.util.rebuildable import has_rebuildable_name, is_too_much_to_save
from cortex.util.secrets import is_secret, is_secret_directory

_STREAMS = (
    *("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/std", "/dev/tty", "/dev/pts/"),
    *("/dev/fd/", "/dev/tcp/", "/dev/udp/", "/proc/self/fd/"),
)
_POLICY = (*SETTINGS, DIRECTORY)
# The files that configure a harness's hooks and servers. An agent that could change them could turn Cortex off.
_HARNESS = (
    *(".claude/settings.json", ".claude/settings.local.json", ".claude/hooks", ".mcp.json"),
    *(".codex/config.toml", ".codex/hooks.json", ".gemini/settings.json", ".github/hooks"),
    *(".github/copilot/settings.json", ".github/copilot/settings.local.json", ".github/mcp.json"),
    *(".cursor/hooks.json", ".cursor/mcp.json", ".windsurf/hooks.json", ".devin/hooks.json"),
    *("opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"),
    *(".opencode/plugin", ".opencode/plugins"),
    *(".opencode/tool", ".opencode/tools"),  # these run inside OpenCode, and can replace its own tools
    *(".codex/.env", ".gemini/.env"),  # these set the variables that hooks get
    *(".gemini/policies", ".gemini/extensions", ".geminiignore", ".codex/rules"),  # programs obey their rules
)
_HARNESS_IN_HOME = (
    *(".claude.json", ".copilot/hooks", ".copilot/config.json", ".copilot/settings.json", ".copilot/mcp-config.json"),
    *(".config/opencode", ".codeium/windsurf/hooks.json", ".codeium/windsurf/mcp_config.json", ".config/devin"),
    *(name for name in _HARNESS if name.startswith((".claude", ".codex", ".gemini", ".cursor"))),
)
# The protected paths of a project, each with the rule that a change to it fires.
GUARDED = {**dict.fromkeys(_POLICY, rules.WRITE_POLICY), **dict.fromkeys(_HARNESS, rules.WRITE_HARNESS)}
_GUARDED_STARTS = tuple({"." if name.startswith(".") else name for name in GUARDED})  # a quick test before the full one
# Settings below one of these directories are only samples.
_SAMPLE_DIRECTORIES = frozenset(
    ("test", "tests", "fixtures", "testdata", "docs", "examples", "template", "templates", "node_modules", "vendor")
)
# In a git directory: the paths that can make git run a program, and those whose loss destroys the history.
_GIT_CONTROL = ("hooks", "config", "config.worktree", "commondir")
_GIT_HISTORY = ("", "objects", "objects/pack", "refs", "refs/heads", "logs", "head", "packed-refs")
_MAX_SEARCHED_FOR_MASK = 16 << 20  # bytes


def is_stream(path: str) -> bool:
    """Whether a path is a device such as `/dev/null`, where a write changes no file."""
    return path.startswith(_STREAMS)


class PathJudge:
    """Gives the rules that fire on an access, whether or not the settings have them on.

    In every method, `path` is absolute with links resolved, and `spelled` is the same path before links and `..` were.
    """

    def __init__(self, zones: Zones, scope: tuple[str, ...] = ()) -> None:
        self.zones = zones
        self._scope = scope
        self._below_root = zones.root.rstrip("/") + "/"
        self._hidden_in_home = zones.home.rstrip("/") + "/."
        self._git = tuple(dict.fromkeys((self._below_root + ".git", *zones.git)))
        self._lower_git = tuple(git.lower() for git in self._git)  # a Mac's file names ignore case
        # If the project or the home directory is itself in /tmp, a path that escapes from it, by `..` or by a link,
        # probably reaches somebody's files and not scratch space.
        self._not_scratch = tuple(f"{top}/" for top in (zones.root, zones.home) if inside_any(top, zones.temp))

    def zone(self, path: str, spelled: str) -> Zone:
        zone = self.zones.of(path)
        return "outside" if zone == "temp" and spelled != path and spelled.startswith(self._not_scratch) else zone

    def reading(self, path: str, spelled: str, *, whole_directory: bool = False) -> Iterator[Rule]:
        """`whole_directory` means that, if the path is a directory, everything below it is read."""
        if is_secret(path) or (spelled != path and is_secret(spelled)):
            # A virtual environment is often called `.env`.
            if not os.path.isdir(path) or is_secret_directory(path):
                yield rules.READ_SECRET
        elif whole_directory and (is_secret_directory(path) or self._holds_logins(path)):
            yield rules.READ_SECRET

    def _holds_logins(self, directory: str) -> bool:
        return directory in self.zones.data and os.path.isdir(f"{directory}/.secrets")

    def may_be_copied(self, path: str) -> bool:
        """Whether a secret may be copied to another secret name. The user's and the system's credentials may not."""
        not_the_projects = (self.zones.home + "/.", "/etc/", "/private/etc/", "/proc/")
        return inside(path, self.zones.root) or not path.startswith(not_the_projects)

    def writing(self, path: str, spelled: str, *, tree: bool = False, is_directory: bool = False) -> Iterator[Rule]:
        """`tree` means that what lies below the path is replaced or removed too."""
        zone = self.zone(path, spelled)
        if zone == "workspace":
            # Only a copy of a whole tree can be "written" to a directory's name.
            whole = tree or not is_directory
            rule = self._protecting_rule(path, whole)
            if rule is None and spelled != path:
                rule = self._protecting_rule(os.path.normpath(spelled), whole)
            if rule:
                yield rule
            if self._scope and not is_directory and not self._in_scope(path):
                yield rules.WRITE_OUT_OF_SCOPE
        elif zone == "cortex" or (tree and any(inside(directory, path) for directory in self.zones.data)):
            if zone == "outside":
                yield rules.WRITE_OUTSIDE
            yield rules.WRITE_CORTEX
        elif zone == "outside" and not is_stream(spelled) and not is_stream(path):
            yield rules.WRITE_DEVICE if path.startswith("/dev/") else rules.WRITE_OUTSIDE
        # A harness's settings stay protected even if the user has made the home directory writable.
        if path.startswith(self._hidden_in_home):
            name = path[len(self._hidden_in_home) - 1 :].lower()
            if any(inside(name, settings) or (tree and inside(settings, name)) for settings in _HARNESS_IN_HOME):
                yield rules.WRITE_HARNESS

    def deleting(self, path: str, spelled: str, *, recursive: bool) -> Iterator[Rule]:
        zones, lower = self.zones, path.lower()
        is_history = any(inside(lower, git) and lower[len(git) + 1 :] in _GIT_HISTORY for git in self._lower_git)
        if path == zones.root or is_history:
            yield rules.DELETE_REPOSITORY
        elif recursive and (zone := self.zone(path, spelled)) != "workspace":
            contains_a_zone = any(
                inside(directory, path) for directory in (zones.root, zones.home, *zones.temp, *zones.granted)
            )
            if zone == "outside" or contains_a_zone:
                yield rules.DELETE_OUTSIDE
        yield from self.writing(path, spelled, tree=True)

    def needs_copy(self, path: str) -> bool:
        """Whether undo is expected to bring a path back: it is in the workspace, and not in what can be rebuilt."""
        return inside(path, self.zones.root) and not has_rebuildable_name(os.path.dirname(self.zones.short(path)))

    def changing_mode(self, path: str, spelled: str, *, recursive: bool) -> Iterator[Rule]:
        if recursive and self.zone(path, spelled) == "outside":
            yield rules.PERMISSIONS_OUTSIDE
        elif recursive:
            yield from self.guards_of(path)
        yield from self.writing(path, spelled, is_directory=recursive)

    def guards_of(self, directory: str) -> Iterator[Rule]:
        """The rule that fires on a change to everything in a directory of the workspace, if there is one."""
        if inside(directory, self.zones.root) and (rule := self._protecting_rule(directory, tree=True)):
            yield rule

    def _protecting_rule(self, path: str, tree: bool) -> Rule | None:
        """The rule that protects a path in the workspace or, with `tree`, something below it."""
        lower = path.lower()
        for git in self._lower_git:
            if inside(lower, git):
                parts = lower[len(git) + 1 :].split("/")
                is_nested = parts[0] in ("modules", "worktrees") and any(part in _GIT_CONTROL for part in parts[2:])
                return rules.WRITE_GIT_CONTROL if lower == git or parts[0] in _GIT_CONTROL or is_nested else None
        relative = path.removeprefix(self._below_root).lower()
        if relative.startswith(_GUARDED_STARTS):
            for name, rule in GUARDED.items():
                if inside(relative, name) or (tree and inside(name, relative) and self._may_contain(relative, name)):
                    return rule
        # Cortex or a harness that is started in a subdirectory reads that directory's settings.
        if "/." in relative or relative.endswith(SETTINGS):
            for name, rule in GUARDED.items():
                above, found, _ = f"{relative}/".partition(f"/{name}/")
                if found and _SAMPLE_DIRECTORIES.isdisjoint(above.split("/")):
                    return rule
        return None

    def _may_contain(self, directory: str, name: str) -> bool:
        """Most projects have a `.github` for other reasons, so it counts only if the protected file exists."""
        return not directory.startswith(".github") or os.path.lexists(self._below_root + name)

    def _in_scope(self, path: str) -> bool:
        if inside_any(path, self._git):
            return True
        relative = self.zones.short(path)
        return self._scope_matches(relative) or (os.path.isdir(path) and self._scope_matches(relative + "/"))

    @cached_property
    def _scope_matches(self) -> Callable[[str], bool]:
        import bracex
        from pathspec import GitIgnoreSpec

        globs = (one for glob in self._scope for one in bracex.expand(glob, keep_escapes=True, limit=10_000))
        return GitIgnoreSpec.from_lines(glob.removeprefix("./") for glob in globs).match_file


def file_findings(op: Operation, judge: PathJudge) -> list[Finding]:
    """The rules that fire on a file operation or on a call of an outside tool."""
    if op.kind == "tool":
        return [Finding(rules.DESTRUCTIVE_TOOL, op.tool)] if op.destructive else []
    if op.kind == "read" and not (op.recursive or op.spelled or any(map(is_secret, op.paths))):
        return []
    spelled = op.spelled if len(op.spelled) == len(op.paths) else op.paths
    pairs = zip(op.paths, spelled, strict=True)
    if op.kind == "read" and not op.recursive:
        # Programs read files in bulk, so those whose names are not secret are dropped with the least work.
        suspects = [(path, name) for path, name in pairs if is_secret(path) or (name != path and is_secret(name))]
        return [Finding(rule, judge.zones.short(pair[0])) for pair in suspects for rule in judge.reading(*pair)]
    return [
        Finding(rule, judge.zones.short(path))
        for at, (path, name) in enumerate(pairs)
        for rule in _rules_for_path(op, judge, path, name, is_source=at == 0)
    ]


def _rules_for_path(op: Operation, judge: PathJudge, path: str, spelled: str, *, is_source: bool) -> Iterator[Rule]:
    match op.kind:
        case "read" | "search":
            yield from judge.reading(path, spelled, whole_directory=True)
        case "delete":
            yield from judge.deleting(path, spelled, recursive=op.recursive)
            if judge.needs_copy(path) and (op.recursive or not os.path.isdir(path)) and is_too_much_to_save([path]):
                yield rules.DELETE_UNSAVED
        case "chmod":
            yield from judge.changing_mode(path, spelled, recursive=op.recursive)
        case "move" | "copy" | "link" if is_source:
            if not (is_secret(op.paths[-1]) and judge.may_be_copied(path)):
                yield from judge.reading(path, spelled, whole_directory=True)
            if op.kind == "move":
                yield from judge.deleting(path, spelled, recursive=False)
            elif op.kind == "link":
                # A hard link is a second way to write the same file.
                yield from judge.writing(path, spelled)
        case _:
            is_tree = op.kind in ("move", "copy") or (op.kind == "write" and op.content is None)
            yield from judge.writing(path, spelled, tree=is_tree, is_directory=op.kind == "mkdir")
            if op.content and has_mask(op.content) and not has_mask(op.replaced or _present_content(op, path)):
                yield rules.WRITE_MASK


def _present_content(op: Operation, path: str) -> bytes:
    """The content that a write replaces. If it quotes the mask, as documentation may, the new content may too."""
    return op.previous or (peek(path, _MAX_SEARCHED_FOR_MASK) if op.replaced is None else b"")
