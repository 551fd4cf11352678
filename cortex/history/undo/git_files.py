"""Turn the items of git's state that are to be restored into the files to write."""

import os
import re
import time
from collections.abc import Collection, Mapping

from cortex.history import git_state, reftable, snapshots
from cortex.history.undo.git_turns import GitTurns
from cortex.history.versions import NOTHING, is_hashed
from cortex.store.changes import Change, Version


class GitFiles:
    """Collects `wanted`: what each file should hold, by its path in the git directory."""

    def __init__(self, turns: GitTurns) -> None:
        self.wanted: dict[str, Version] = {}
        self._turns, self._now, self._items = turns, turns.now, turns.items

    def restore_logs_and_minor_items(self, left_deleted: Collection[str]) -> None:
        """`left_deleted` are the paths of the refs that are not brought back, and so get no reflog either."""
        for path, change in self._turns.net.changes.items():
            item, now = self._items[path], self._now.file(path)
            # A ref is restored as a loose file, so `packed-refs` only comes back if it is gone. A lock never does.
            stays = now.mode if item.name == "packed-refs" else path.endswith(".lock") and change.old.mode
            if (
                item.kind == "log"
                and change.old.mode
                and item.prefix + item.name.removeprefix("logs/") not in left_deleted
            ):
                self._restore_log(path)
            elif item.kind == "minor" and now == change.new and not stays:
                self.wanted[path] = change.old

    def restore(self, changes: Mapping[str, Change]) -> None:
        """Give these significant items their old values. What is wanted already, as an index may be, stays."""
        refs = [path for path in changes if self._items[path].kind == "ref"]
        for prefix in {self._items[path].prefix for path in refs}:
            ids = {
                self._items[path].name: changes[path].old.content for path in refs if self._items[path].prefix == prefix
            }
            self._set_refs(prefix, ids)
        for path in changes.keys() - refs:
            self.wanted.setdefault(path, self._turns.before(path).file(path))
        self._log_moves(changes)

    def remove(self, prefix: str) -> None:
        """Delete a whole git directory."""
        if top := self._now.top and snapshots.subdirectory(self._now.top, prefix):
            self.wanted = {path: version for path, version in self.wanted.items() if not path.startswith(prefix)}
            self.wanted |= {prefix + path: NOTHING for path in snapshots.compare(None, top)}
            self.wanted[prefix.rstrip("/")] = NOTHING

    def restore_objects(self, changes: Mapping[str, Change], removed: tuple[str, ...]) -> None:
        """Put back the objects that the turns deleted, and those that the old state needs, whoever deleted them."""
        net = self._turns.net.changes
        deleted = [path for path, one in net.items() if self._items[path].kind == "object" and one.old.mode]
        is_whole = not self._now.read("HEAD")
        for state in dict.fromkeys(map(self._turns.before, (*changes, *deleted))):
            for path, (old, now) in snapshots.compare(state.top, self._now.top).items():
                is_needed = old != now and not path.startswith(removed) and (is_whole or is_hashed(path))
                if is_needed and old.content and git_state.locate(path, state).kind == "object":
                    self.wanted.setdefault(path, old)

    def write_reftables(self, removed: tuple[str, ...]) -> None:
        """Where refs and reflogs are kept in a reftable, replace the files that are wanted for them with one table."""
        states = [state for step in self._turns.steps for state in (step.old, step.new)]
        for prefix, stack in self._now.stacks.items():
            if prefix.startswith(removed):
                continue
            files = {}
            for path in list(self.wanted):
                item = git_state.locate(path, self._now, *states)
                is_in_table = item.kind in ("ref", "log") or any(
                    path in state.in_reftables for state in (self._now, *states)
                )
                if item.prefix == prefix and is_in_table:
                    files[item.name] = self._planned(path)
                    del self.wanted[path]
            if files:
                peeled = {
                    tag: commit
                    for state in states
                    for one in state.stacks.values()
                    for tag, commit in one.peeled.items()
                }
                name, table = reftable.table_for(stack, files, peeled)
                self.wanted[f"{prefix}reftable/{name}"] = self._turns.saved(table)
                listed = self._now.read(prefix + reftable.LIST) + f"{name}\n".encode()
                self.wanted[prefix + reftable.LIST] = self._turns.saved(listed)

    def _restore_log(self, path: str) -> None:
        old, now = self._turns.before(path).read(path), self._now.read(path)
        if not now.startswith(old) or not self._now.file(path).mode:
            lines = dict.fromkeys([*old.splitlines(keepends=True), *now.splitlines(keepends=True)])
            self.wanted[path] = self._turns.saved(b"".join(lines) if now else old)

    def _set_refs(self, prefix: str, ids: Mapping[str, bytes]) -> None:
        """An empty id deletes the ref."""
        text = self._planned(f"{prefix}packed-refs")
        packed = git_state.parse_packed_refs(text)
        for name, id_ in ids.items():
            if not id_:
                self.wanted[prefix + name] = self.wanted[f"{prefix}logs/{name}"] = NOTHING
            elif id_ != packed.get(name) or self._now.file(prefix + name).mode:
                self.wanted[prefix + name] = self._turns.saved(id_ + b"\n")
        if unwanted := {os.fsencode(name) for name, id_ in ids.items() if not id_ and name in packed}:
            entries = re.finditer(rb"(?m)^\S+ (.+)\n(\^\w+\n)?", text)  # an annotated tag has a second line
            rest = b"".join(entry[0] for entry in entries if entry[1] not in unwanted)
            self.wanted[f"{prefix}packed-refs"] = self._turns.saved(rest)

    def _log_moves(self, changes: Mapping[str, Change]) -> None:
        """Add a line to the reflog of each HEAD and branch that moves, so that the commit it leaves can be found."""
        moves = [
            (f"{prefix}logs/HEAD", self._now.commit(prefix), self._turns.commit_after(prefix, self._now, changes))
            for prefix in self._now.prefixes
        ]
        for path, change in changes.items():
            if (item := self._items[path]).name.startswith("refs/heads/"):
                moves.append((f"{item.prefix}logs/{item.name}", self._now.value(item).content, change.old.content))
        for log, old, new in moves:
            if old != new and old.isalnum() and new.isalnum() and self._now.file(log).mode:
                line = b"%s %s Cortex <cortex@localhost> %d +0000\tcortex: undo\n" % (old, new, time.time())
                self.wanted[log] = self._turns.saved(self._planned(log) + line)

    def _planned(self, path: str) -> bytes:
        if path not in self.wanted:
            return self._now.read(path)
        content = self.wanted[path].content
        return self._turns.store.contents.read(content) if content else b""
