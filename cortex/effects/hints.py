"""Notes that give the line of settings which would allow what the sandbox refused. They never change a result.

The kernel does not report its refusals, so they are read from the command's output. Each is then checked against the
sandbox's rules and the file's own permissions, so that an ordinary error gets no hint.
"""

import contextlib
import os
import re
import stat
from collections.abc import Iterable, Iterator
from functools import cached_property

from cortex.config.advice import advice, from_home, is_too_wide, writable_advice_for
from cortex.config.hosts import AllowList, Destination, canonical, entry_for
from cortex.config.settings import Settings
from cortex.config.zones import inside, inside_any
from cortex.effects import error_output
from cortex.effects.error_output import Complaint
from cortex.effects.shell import Shell
from cortex.types import Operation
from cortex.util.files import peek
from cortex_prompts import abbreviate_list, render

_BUSY = re.compile(r"resource busy|EBUSY", re.I)
_REFUSED_SIGNAL = re.compile(r"\bp?kill(all)?\b.{0,80}not permitted")
_CROSS_DEVICE = re.compile(r"cross-device|EXDEV", re.I)
_NETWORK = re.compile(
    r"network|connect|resol[vu]|unreachable|socket|getaddrinfo|ENETUNREACH|EAI_AGAIN|ENOTFOUND|https?://|/dev/(tcp|udp)"
    r"|\b(curl|wget|ssh|nc|ping|fetch|pull|push|clone|install)\b",
    re.I,
)
# If one of these succeeds, an error in its output is the content of a file.
_ONLY_PRINTS = re.compile(r"\s*(cat|grep|rg|head|tail|echo|printf|git (log|show|diff|grep))\b[^;&|>\n]*$")
_WORD = re.compile(r"""'([^'\s]+)'|"([^"\s]+)"|([^\s;&|()<>"'`=,]+)""")
_ABSOLUTE = re.compile(r"""(?<=["'])~?/[^\s"'\\]+""")
_CD = re.compile(r"""\b(?:cd|pushd|(?:git|make|tar)\b[^;&|\n]{0,200}? -C) +(?:'([^']+)'|"([^"]+)"|([^\s;&|()]+))""")
_CHANGES_ENTRY = re.compile(r"remov|unlink|renam|\bmove\b|ch(mod|own)|changing|setting|utime|xattr|->", re.I)
_SHELL_ERROR = re.compile(r": (line )?\d+: (?!cannot create)")
# Clients that do not name the socket which they could not reach.
_SSH_AGENT = re.compile(
    r"connecting to agent|authentication agent|agent socket|denied \(publickey|Load key|load public"
)
_GPG_AGENT = re.compile(r"gpg failed to sign|connect to the agent|No agent running|gpg: .*No secret key")
_SESSION_BUS = re.compile(r"Failed to connect to (user scope )?bus")
_DOCKER = re.compile(r"(?i)connect to the docker")
_MOST_PATHS = 5
_MOST_WORDS = 60
_MOST_OF_SCRIPT = 1 << 16


def sandbox_hints(op: Operation, output: str, failed: bool, settings: Settings, shell: Shell) -> Iterator[str]:
    """`failed` only adds weaker guesses, since a pipeline or `|| true` hides a refusal from the exit code."""
    backend = shell.backend
    if not backend.guarantees.writes or (not failed and _ONLY_PRINTS.match(op.command)):
        return
    refusals = _Refusals(op, output, failed, settings, shell)
    yield from refusals.file_hints()
    if backend.guarantees.signals and _REFUSED_SIGNAL.search(output):
        yield render("hints.signal")
    if backend.renames_may_fail and failed and _CROSS_DEVICE.search(output):
        yield render("effects.hint_rename")
    if backend.guarantees.network and (shell.why_offline or not settings.shell.network):
        if error_output.is_unreachable(output) or (failed and _NETWORK.search(output + op.command)):
            if shell.why_offline:
                yield _offline_hint(shell)
            if not settings.shell.network:
                yield render("hints.network_off")
    elif settings.sandbox == "strict":
        yield from refusals.host_hints()


def read_only_hint(shell: Shell) -> str:
    source = shell.why_read_only and render("harness_sandbox.read_only_hint", setting=shell.why_read_only)
    return f"{render('server.read_only_hint')} {source}".rstrip()


def job_hints(output: str, shell: Shell) -> Iterator[str]:
    """For a job that has failed."""
    if shell.why_offline and not shell.unenforced and error_output.is_unreachable(output):
        yield _offline_hint(shell)


def _offline_hint(shell: Shell) -> str:
    return _with_way_out(render("harness_sandbox.offline_hint", setting=shell.why_offline), shell)


def _with_way_out(hint: str, shell: Shell) -> str:
    """No command leaves the sandbox while the harness hides files."""
    return hint if shell.harness_hidden else f"{hint} {render('harness_sandbox.leave_hint')}"


class _Refusals:
    """What the sandbox refused one command."""

    def __init__(self, op: Operation, output: str, failed: bool, settings: Settings, shell: Shell) -> None:
        self._op, self._output, self._failed = op, output, failed
        self._settings, self._shell, self._zones = settings, shell, shell.zones
        self._is_strict = settings.sandbox == "strict"
        self._hidden_files = shell.harness_hidden or shell.hidden_files
        self._may_hide = self._hidden_files.is_active
        self._complaints = error_output.complaints(output, with_missing=self._may_hide)

    def file_hints(self) -> Iterator[str]:
        zones = self._zones
        sockets = self._sockets() if self._is_strict else []
        if sockets and (why := self._shell.backend.why_no_socket_list):  # with a list, no program would run at all
            yield render("hints.socket_closed", paths=", ".join(from_home(path, zones) for path in sockets), why=why)
        elif sockets:
            line = advice("shell.allow_sockets", (from_home(path, zones) for path in sockets), zones)
            yield render("hints.socket", advice=line)
        hidden, limits = self._hidden() if self._may_hide else [], self._shell.file_limits
        names = [from_home(zones.short(path), zones) for path in hidden]
        if hidden and limits and limits.hidden:
            yield render("harness_sandbox.hidden_hint", files=", ".join(names), setting=limits.setting)
        elif hidden:
            cwd = self._op.cwd or zones.root
            given = (os.path.relpath(p, cwd) if inside(p, zones.root) else from_home(p, zones) for p in hidden)
            listed = ", ".join('"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", name)) for name in given)
            yield render("hints.hidden", files=", ".join(names), listed=listed)
        writes = {path: complaint for path, complaint in self._writes() if not inside_any(path, hidden)}
        if own := [path for path in writes if zones.of(path) == "cortex"]:
            yield render("hints.own", paths=abbreviate_list([from_home(path, zones) for path in own], 3))
        if limits and (theirs := [path for path in writes if path not in own and self._harness_refuses(path)]):
            paths = abbreviate_list([from_home(zones.short(path), zones) for path in theirs], 3)
            yield _with_way_out(render("harness_sandbox.write_hint", paths=paths, setting=limits.setting), self._shell)
        if outside := [path for path in writes if zones.of(path) == "outside"]:
            # Granting one file does not help a tool that needs others beside it.
            helped = {
                path: writes[path].is_directory
                for path in outside[:_MOST_PATHS]
                if not (writes[path].needs_siblings and is_too_wide(os.path.dirname(path), zones))
            }
            paths = abbreviate_list([from_home(path, zones) for path in outside], 3)
            yield render(
                "hints.write", paths=paths, advice=writable_advice_for(helped, zones) or render("hints.too_wide")
            )

    def host_hints(self) -> Iterator[str]:
        """For a program that ignored the proxy. The proxy reports its own refusals, and those of local ports."""
        if not error_output.is_unreachable(self._output):
            return
        allowed = AllowList(self._settings.shell.allow_hosts)
        found = _valid(error_output.failed_destinations(self._output, self._op.command))
        remote = [one for one in found if not one.is_loopback][:_MOST_PATHS]
        unlisted = [entry_for(one) for one in remote if not allowed.covers(one)]
        line = advice("shell.allow_hosts", unlisted, self._zones) if unlisted else ""
        yield render("hints.no_proxy" if remote else "hints.no_proxy_no_host", advice=line).rstrip()

    def _writes(self) -> Iterator[tuple[str, Complaint]]:
        """Each path that could not be written, with the line that says so."""
        for complaint in self._complaints:
            if not complaint.is_refusal or "(publickey" in complaint.line:
                continue
            paths = self._paths(complaint)
            if not complaint.names and not paths:
                is_database = "database" in complaint.line
                paths = [
                    path for path in self._named if not os.path.isdir(path) and os.path.exists(path) <= is_database
                ]
            if refused := [path for path in paths if self._refuses_write(path, complaint)]:
                # Of a source and a target, the target is the one that is missing, or else the last.
                path = next((path for path in refused if not os.path.lexists(path)), refused[-1])
                # `mkdir -p` names only the first directory that it could not make.
                deeper = (one for one in self._named if inside(one, path) and not os.path.lexists(path))
                yield next(deeper, path), complaint

    def _refuses_write(self, path: str, complaint: Complaint) -> bool:
        """Whether the sandbox forbids writing the path, and its permissions do not."""
        is_closed = self._zones.of(path) in ("outside", "cortex") or self._harness_refuses(path)
        if not is_closed or inside_any(path, ("/proc", "/sys")) or _is_socket(path):
            return False
        if not os.path.lexists(path):
            while not os.path.lexists(path):
                path = os.path.dirname(path)
            return os.path.isdir(path) and os.access(path, os.W_OK | os.X_OK)
        if _CHANGES_ENTRY.search(complaint.line):
            return os.access(path, os.W_OK) or os.access(os.path.dirname(path), os.W_OK)
        # A shell has the same words for a file that it cannot run, and for one that it cannot redirect to.
        was_run = _SHELL_ERROR.search(complaint.line) and path in self._named and ">" not in self._op.command
        return os.access(path, os.W_OK) and not was_run

    def _harness_refuses(self, path: str) -> bool:
        if not (limits := self._shell.file_limits) or limits.allows_write(path):
            return False
        return inside_any(path, limits.frozen(self._zones)) or not inside_any(path, limits.narrowed(self._zones))

    def _hidden(self) -> list[str]:
        printed = [path for complaint in self._complaints for path in self._paths(complaint)]
        # A hidden directory looks empty, and a program may treat a hidden file as a missing one, without a word.
        named = [path for path in self._named if self._failed or os.path.isdir(path)]
        paths = [path for path in (*printed, *named) if os.path.lexists(path) and not _is_socket(path)]
        files = self._hidden_files
        # A directory cannot be moved or removed while something in it is hidden.
        is_busy = self._failed and _BUSY.search(self._output)
        hidden = files.within(path for path in paths if path != self._zones.root) if is_busy else files.among(paths)
        return [path for path in hidden if not inside_any(path, self._op.revealed)][:_MOST_PATHS]

    def _sockets(self) -> list[str]:
        output, env = self._output, self._op.env or os.environ
        paths = [path for complaint in self._complaints for path in self._paths(complaint)]
        if self._complaints or self._failed or "connect" in output:
            # A script that fails to connect seldom prints the address.
            scripts = (peek(path, _MOST_OF_SCRIPT) for path in self._named if inside(path, self._zones.root))
            quoted = (name for script in scripts for name in _ABSOLUTE.findall(os.fsdecode(script))[:_MOST_WORDS])
            paths += [*self._named, *map(self._expanded, quoted if self._complaints else ())]
            lines = (line for line in output.splitlines() if "connect" in line.lower())
            paths += [self._real(name) for line in lines for name in re.findall(r"(?:unix://|['\s])(/[^\s':]+)", line)]
        if _SSH_AGENT.search(output):
            paths.append(env.get("SSH_AUTH_SOCK", ""))
        if _DOCKER.search(output) and not any(map(_is_socket, paths)):
            paths.append(env.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://"))
        if _SESSION_BUS.search(output):
            paths.append(env.get("DBUS_SESSION_BUS_ADDRESS", "").removeprefix("unix:path=").partition(",")[0])
        found = [os.path.realpath(path) for path in paths if _is_socket(path) and os.access(path, os.W_OK)]
        if _GPG_AGENT.search(output):  # the agent is started once it is listed
            found.append(os.path.realpath(self._shell.tools.gnupg.agent_socket))
        allowed = [self._zones.real(entry) for entry in self._settings.shell.allow_sockets]
        return [path for path in dict.fromkeys(found) if path not in allowed and not self._is_open(path)][:_MOST_PATHS]

    def _is_open(self, path: str) -> bool:
        """A socket in a writable directory may be a command's own. The host's table lists only those of others."""
        is_refused = any(one.is_refusal for one in self._complaints) or bool(_SSH_AGENT.search(self._output))
        with contextlib.suppress(OSError), open("/proc/net/unix", "rb") as table:
            is_refused = is_refused or b" %s\n" % os.fsencode(path) in table.read()
        return self._zones.of(path) in ("workspace", "temp", "granted") and not is_refused

    def _paths(self, complaint: Complaint) -> list[str]:
        """The real paths that a line may be about. Those around it count only if it names none itself."""
        paths = [self._real(name) for name in complaint.names]
        if any("/" in name for name in complaint.names) or any(map(os.path.lexists, paths)):
            return paths
        return [self._real(name) for name in complaint.nearby[:1]] + paths

    @cached_property
    def _named(self) -> list[str]:
        """The real paths that the command's arguments may stand for."""
        words = ["".join(groups) for groups in _WORD.findall(self._op.command[:4000])][:_MOST_WORDS]
        words += _ABSOLUTE.findall(self._op.command[:4000])[:_MOST_WORDS]  # as in the code of `python -c`
        paths = (self._real(word.removeprefix("unix://").removeprefix("UNIX-CONNECT:")) for word in words)
        return [path for word, path in zip(words, paths, strict=True) if "/" in word or os.path.lexists(path)]

    @cached_property
    def _cwd(self) -> str:
        """Where the command probably was when it failed."""
        cwd = self._op.cwd or self._zones.root
        for groups in _CD.findall(self._op.command[:4000]):
            if os.path.isdir(target := os.path.join(cwd, self._expanded("".join(groups)))):
                cwd = target
        return cwd

    def _expanded(self, name: str) -> str:
        return re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/|$)", lambda _: self._zones.home, name.replace("\0", ""))

    def _real(self, name: str) -> str:
        path = os.path.join(self._cwd, self._expanded(name))
        try:
            return os.path.realpath(path)
        except OSError:  # a link in /proc may be unreadable
            return os.path.normpath(path)


def _is_socket(path: str) -> bool:
    try:
        return stat.S_ISSOCK(os.stat(path).st_mode)
    except (OSError, ValueError):
        return False


def _valid(found: Iterable[tuple[str, int]]) -> Iterator[Destination]:
    for host, port in found:
        try:
            name = canonical(host)
        except ValueError:
            continue
        if port < 1 << 16:
            yield Destination(name, port or 443)
