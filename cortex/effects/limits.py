"""Stop a command that uses too much memory, starts too many processes or fills a disk.

The kernel offers no limit that would do: `RLIMIT_NPROC` does not bind root and counts all of a user's processes, and
cgroups and quotas need privileges. So a thread watches while a session has commands. Each look is a few cheap reads,
the kernel's last process id and each disk's free room, and only those decide whether processes are looked at. The
nearer a limit is, the sooner the next look comes.

Memory is slow to measure, and would hold that thread up. The turn's loop and each job's thread call `check_memory`.
"""

import contextlib
import math
import os
import threading
import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from cortex.config.settings import MIB, Settings
from cortex.config.zones import Zones
from cortex.effects.disk_use import Disk, Room, WriteMeter, writable_disks
from cortex.sandbox import process_tree
from cortex.sandbox.child import Child
from cortex.util import log
from cortex.util.lazy import psutil
from cortex_prompts import render

# Seconds between looks: the most, the least while nothing changes, and the least while a limit draws nearer.
_SLOW, _QUIET, _FAST = 0.05, 0.01, 0.001
_RECOUNT = 0.25  # seconds after which processes are counted and measured, whatever the cheap reads say
_RELIST = 5  # seconds after which the disks are listed again
_LINGER = 10  # seconds for which the thread sleeps without commands, before it ends
# The fastest that a command is thought to go, in a second.
_FORK_RATE, _BYTE_RATE, _INODE_RATE = 20_000, 4096 * MIB, 200_000
_KILL_ROUNDS = 20  # after these, the reaper goes on alone
_CROWD, _LOWEST_PRIORITY = 256, 19  # a command with more processes than the first gets the second
_NEWEST = 16  # this many of the newest processes show which command is starting them
_BYTES_AN_INODE = 64 << 10  # turns the setting into a number of inodes, up to a twentieth of the disk's
# On a disk that is below the mark already, a command may take half of the room, within these bounds.
_BYTE_ALLOWANCE, _INODE_ALLOWANCE = (MIB // 4, 32 * MIB), (16, 8192)

_Resource = tuple[int, bool]  # a disk's device, and whether its inodes are meant


@dataclass
class _Share:
    """How much a command has taken of one disk's bytes or inodes, while they were below the mark."""

    peak: int  # the most that was unused since the count began
    was_above: bool  # whether the command has seen the disk above the mark
    taken: int = 0


@dataclass(eq=False)
class Watched:
    """A command under the limits. Get it before the command starts, so that all that it writes is counted."""

    at_start: dict[_Resource, Room]
    counted: float  # when processes were last counted before its start
    started: float = field(default_factory=time.time)
    looked: float = 0  # when the disks were last read while it ran
    outputs: tuple[int, ...] = ()  # descriptors to which the host passes its output
    shares: dict[_Resource, _Share] = field(default_factory=dict)
    taken_by_others: Counter[_Resource] = field(default_factory=Counter)  # below the mark, while it was measured
    meter: WriteMeter | None = None


class CommandLimits:
    """The limits of one session's commands and jobs. Safe to share between threads."""

    def __init__(self, settings: Settings, zones: Zones) -> None:
        self._limits, self._zones = settings.limits, zones
        self._changed = threading.Condition()  # guards the next four, and is never held for long
        self._commands: dict[Child, Watched] = {}
        self._has_thread = self._is_asleep = self._has_news = False
        self._counting = threading.Lock()  # guards the next five
        self._census = process_tree.Census()
        self._members: dict[int, Child] = {}  # by process id, oldest first
        self._last_pid: int | None = None  # at the last count
        self._counted = -math.inf
        self._lowered: set[int] = set()
        self._disks: list[Disk] = []
        self._rooms: dict[_Resource, Room] = {}  # at the last look
        self._listed = self._measured = -math.inf

    def before_start(self) -> Watched:
        return Watched(self._read_rooms(), self._counted)

    def watch(self, child: Child, watched: Watched) -> None:
        """Hold a command to the limits, until all its processes have ended."""
        with self._changed:
            self._commands[child], self._has_news = watched, True
            if self._counted != watched.counted:  # that count has missed what the command had started by then
                self._last_pid = None
            if not self._has_thread:
                threading.Thread(target=self._run, name="cortex-limits", daemon=True).start()
                self._has_thread = True
            elif self._is_asleep:
                self._changed.notify()

    def after_exit(self, child: Child, watched: Watched) -> str:
        """Check what a command did since the last look. Returns a note if it may have filled a disk unseen."""
        with self._counting:  # in the middle of a count, the two do not belong together
            room_left, counted_pid = self._limits.processes - len(self._members), self._last_pid
        is_possible = (time.time() - watched.started) * _FORK_RATE > room_left
        if is_possible and _pids_between(counted_pid, process_tree.last_pid()) > room_left and not child.gone:
            self._count_processes()
        if child.gone:
            with self._changed:
                self._commands.pop(child, None)
        for resource, room in self._read_rooms().items():
            before, mark = watched.at_start.get(resource, room), self._mark(resource, room)
            unexplained = min(before.unused - room.unused, mark - room.free) - watched.taken_by_others[resource]
            if unexplained > _allowance(resource, before) and not child.stop_reason:
                return render("limits.disk_low", state=self._describe(resource, room))
        return ""

    def take_over(self, earlier: "CommandLimits") -> None:
        """Watch the jobs that were started under earlier settings, so that they go on counting, under these."""
        with earlier._changed:
            commands, earlier._commands = earlier._commands, {}
        for child in commands:
            self.watch(child, replace(self.before_start(), looked=time.time()))

    def check_memory(self, children: Collection[Child]) -> None:
        """If these commands together use more memory than the limit, stop the largest."""
        limit = self._limits.command_memory_mb
        if sum(child.memory() for child in children) > limit * MIB:
            sizes = {child: child.memory(exact=True) for child in children}
            if sum(sizes.values()) > limit * MIB:
                reason = render("limits.memory", limit=_number(limit), raised=_number(2 * limit))
                max(sizes, key=sizes.__getitem__).stop(reason)

    def _run(self) -> None:
        _run_ahead_of_others()
        first_pause = min(max(self._limits.processes / _FORK_RATE, _FAST), _QUIET / 2)
        while self._wait_for_commands():
            pause = first_pause
            while self._is_busy():
                time.sleep(pause)
                with log.log_errors("the limits of commands were not checked", OSError, psutil.Error):
                    if commands := self._running():
                        pause = min(self._look_at_processes(), self._look_at_disks(commands))

    def _is_busy(self) -> bool:
        """Whether a command has run since the last call. Then the next short one need not wake this thread."""
        with self._changed:
            had_news, self._has_news = self._has_news, False
            return had_news or bool(self._commands)

    def _wait_for_commands(self) -> bool:
        """Returns False if none came, and the thread should end."""
        with self._changed:
            self._is_asleep = True
            self._has_thread = bool(self._changed.wait_for(lambda: self._commands, _LINGER))
            self._is_asleep = False
            return self._has_thread

    def _running(self) -> dict[Child, Watched]:
        with self._changed:
            commands = self._commands.copy()
        ended = [child for child in commands if child.stop_reason or child.gone]
        with self._changed:
            for child in ended:
                self._commands.pop(child, None)
                del commands[child]
        return commands

    def _look_at_processes(self) -> float:
        """Returns the seconds until the next look."""
        before, limit = len(self._members), self._limits.processes
        started = _pids_between(self._last_pid, last_pid := process_tree.last_pid())
        is_moving = bool(last_pid and started)
        if started > min(limit - before, _CROWD / 2) or (started and time.monotonic() > self._counted + _RECOUNT):
            self._count_processes()
            started = 0
        if len(self._members) > before + _CROWD / 8:
            return _FAST
        return _pause((limit - len(self._members) - started) / _FORK_RATE, is_moving or len(self._members) > before)

    def _count_processes(self) -> None:
        """Count them, and while there are too many, stop the command that has started most of the newest."""
        with self._counting:
            self._update_members()
            limit = self._limits.processes
            while (excess := len(self._members) - limit) > 0:
                newest = list(self._members.values())[-max(excess, min(_NEWEST, limit // 4)) :]
                offender = Counter(reversed(newest)).most_common(1)[0][0]
                self._stop(offender, render("limits.processes", limit=limit, raised=2 * limit))
            self._lower_priority_of_crowds()

    def _lower_priority_of_crowds(self) -> None:
        """Hundreds of processes that all fork would leave this thread too little of the CPU to catch up with them."""
        crowds = {child for child, count in Counter(self._members.values()).items() if count > _CROWD}
        pids = {pid for pid, child in self._members.items() if child in crowds}
        for pid in pids - self._lowered:
            with contextlib.suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, pid, _LOWEST_PRIORITY)
        self._lowered = pids

    def _update_members(self) -> None:
        self._last_pid, self._counted = process_tree.last_pid(), time.monotonic()
        children = {child.reaper: child for child in self._running()}
        found = self._census.take(children)
        # Ids wrap around, and then those above the last one are the older.
        new = sorted(
            found.keys() - self._members.keys(), key=lambda pid: (pid <= (self._last_pid or 0) + len(found), pid)
        )
        self._members = {pid: children[found[pid]] for pid in (*self._members, *new) if pid in found}

    def _stop(self, child: Child, reason: str) -> None:
        """Kill a command from here. Its reaper would do it too, but has to share the CPU with all its processes."""
        child.stop_reason = reason
        pids = {pid for pid, owner in self._members.items() if owner is child}
        self._members = {pid: owner for pid, owner in self._members.items() if owner is not child}
        killed: set[int] = set()
        for _ in range(_KILL_ROUNDS):
            if not [pid for pid in pids - killed if process_tree.kill_with_group(pid)]:
                break
            killed |= pids
            reapers = {child.reaper, *(other.reaper for other in self._members.values())}
            pids = {pid for pid, reaper in self._census.take(reapers).items() if reaper == child.reaper}
        threading.Thread(target=child.stop, daemon=True).start()  # it may wait for seconds

    def _read_rooms(self) -> dict[_Resource, Room]:
        if not self._limits.min_free_mb:
            return {}
        if not self._disks:
            self._disks, self._listed = writable_disks(self._zones), time.monotonic()
        return {
            (disk.device, is_inodes): room
            for disk in self._disks
            for is_inodes, room in zip((False, True), disk.rooms() or (), strict=False)
            if room.total
        }

    def _mark(self, resource: _Resource, room: Room) -> int:
        size = int(self._limits.min_free_mb * MIB)
        return min(size // _BYTES_AN_INODE, room.total // 20) if resource[1] else size

    def _look_at_disks(self, commands: dict[Child, Watched]) -> float:
        """Returns the seconds until the next look."""
        if (now := time.monotonic()) > self._listed + _RELIST and self._disks:
            self._disks, self._listed = writable_disks(self._zones), now
        looked, before, self._rooms = time.time(), self._rooms, self._read_rooms()
        pause, is_near, is_falling, unused_before = _SLOW, False, False, {}
        for resource, room in self._rooms.items():
            mark, rate = self._mark(resource, room), _INODE_RATE if resource[1] else _BYTE_RATE
            # A command that began after the last look knows better what the disk had before it.
            starts = (one.at_start.get(resource, room) for one in commands.values() if resource not in one.shares)
            lost = max(one.unused for one in (before.get(resource, room), *starts)) - room.unused
            left = (room.free - mark if room.free >= mark else _allowance(resource, room) / 4) / rate
            pause = min(pause, _pause(left / 2, lost > 0))
            is_near |= left < 2 * _SLOW
            is_falling |= lost > 0 and room.free < mark
            unused_before[resource] = room.unused + lost
            for watched in commands.values():
                start = watched.at_start.get(resource, room)
                share = watched.shares.setdefault(resource, _Share(start.unused, start.free >= mark))
                share.peak = max(share.peak, room.unused)
                if room.free >= mark:
                    watched.shares[resource] = _Share(room.unused, was_above=True)
        if not is_near:
            for watched in commands.values():
                watched.meter = None
        elif is_falling or now > self._measured + _RECOUNT:
            self._measure(commands)
            self._rooms = self._read_rooms()  # again, so that the loss covers all that was just measured
            losses = {key: max(unused_before.get(key, 0) - room.unused, 0) for key, room in self._rooms.items()}
            for resource, room in self._rooms.items():
                if room.free < self._mark(resource, room) and resource in unused_before:
                    self._blame(commands, resource, room, losses)
            pause = max(pause, min(time.monotonic() - now, _SLOW))  # measuring takes at most half of a core
        for watched in commands.values():
            watched.looked = looked
        return pause

    def _measure(self, commands: dict[Child, Watched]) -> None:
        self._measured = time.monotonic()
        with self._counting:
            if self._last_pid is None or self._last_pid != process_tree.last_pid():
                self._update_members()
            members = self._members
        for child, watched in commands.items():
            watched.meter = watched.meter or WriteMeter(watched.looked or watched.started, is_new=not watched.looked)
            watched.meter.measure([pid for pid in members if members[pid] is child], watched.outputs, self._disks)

    def _blame(
        self, commands: dict[Child, Watched], resource: _Resource, room: Room, losses: dict[_Resource, int]
    ) -> None:
        """Add to each command's share of a disk that is below the mark. If some have too much, stop one."""
        disk, suspects = self._disk_of(resource), {}
        lost, new_files = losses[resource], losses.get((disk.device, True), 0)
        for child, watched in commands.items():
            if (meter := watched.meter) is None or child.stop_reason:
                continue
            share = watched.shares[resource]
            evidence = meter.inodes_taken(lost) if resource[1] else meter.bytes_taken(disk, lost, new_files)
            if meter.has_processes:
                watched.taken_by_others[resource] += max(lost - evidence, 0)
            share.taken = min(share.taken + evidence, share.peak - room.unused)
            # It has no allowance if it was itself what took the disk below the mark.
            has_crossed = share.was_above and 2 * share.taken >= self._mark(resource, room) - room.free
            allowed = _bounds(resource)[0] if has_crossed else _allowance(resource, room, share.taken)
            if share.taken > allowed and evidence and lost:
                suspects[child] = share.taken, evidence
        if suspects:
            limit = self._limits.min_free_mb
            lowered = 0 if resource[1] else int(min(limit, room.free / MIB) / 2)
            reason = render("limits.disk", state=self._describe(resource, room), lowered=lowered)
            with self._counting:
                self._stop(max(suspects, key=suspects.__getitem__), reason)
            for watched in commands.values():  # the others may have been credited with the same loss
                watched.shares[resource] = _Share(room.unused, watched.shares[resource].was_above)

    def _disk_of(self, resource: _Resource) -> Disk:
        return next((disk for disk in self._disks if disk.device == resource[0]), self._disks[0])

    def _describe(self, resource: _Resource, room: Room) -> str:
        key, free = ("limits.inodes_left", room.free) if resource[1] else ("limits.bytes_left", room.free // MIB)
        return render(key, path=self._disk_of(resource).path, free=free, limit=_number(self._limits.min_free_mb))


def _run_ahead_of_others() -> None:
    """Give this thread real-time priority. Only Linux has it for one thread, and as a rule only root may ask."""
    with contextlib.suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(1))


def _bounds(resource: _Resource) -> tuple[int, int]:
    return _INODE_ALLOWANCE if resource[1] else _BYTE_ALLOWANCE


def _allowance(resource: _Resource, room: Room, taken: int = 0) -> int:
    """What a command may take of a disk that was below the mark without its doing, and has `room` after `taken`."""
    least, most = _bounds(resource)
    return min(max((room.free + taken) // 2, least), most)


def _pids_between(earlier: int | None, later: int | None) -> float:
    """The most processes that can have started between two readings of `last_pid`."""
    return math.inf if earlier is None or later is None or later < earlier else later - earlier


def _pause(seconds_left: float, is_moving: bool) -> float:
    return min(max(seconds_left, _FAST if is_moving else _QUIET), _SLOW)


def _number(value: float) -> str:
    """As it would be written in the settings."""
    return f"{value:.12g}"
