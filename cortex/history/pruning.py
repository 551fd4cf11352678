"""Keep the history within `history.keep_days` and `history.max_mb`. `usage` says when that is due.

Turns that are too old are forgotten. While the rest is too large, pruning goes through these steps:

1. Sweep: delete the contents that no change and no snapshot refers to. That follows the other steps too.
2. Drop large copies and outputs, as long as they take more than a quarter of the room. It starts with the file whose
   versions take the most, and with its oldest version. Their turns stay, and an undo restores their other files.
3. Forget the oldest turns.

The newest turn that changed files is spared, even if it exceeds the limit alone.
"""

import contextlib
import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from cortex.config.settings import MIB
from cortex.history.references import References, tree_size
from cortex.history.store import HistoryStore
from cortex.history.versions import ALWAYS_COPIED, is_directory
from cortex.store import usage
from cortex.store.changes import Version
from cortex.store.contents import DIGEST_SIZE, dropped_mark
from cortex.util import log

_TARGET = 0.85  # of the room, so that the next pruning is not due at once
_ROW = 100  # bytes that a content takes besides its data


class Pruned(NamedTuple):
    """What pruning did. The field names are keys of `cortex gc --json`."""

    turns: int  # forgotten
    freed: int  # bytes
    size: int  # bytes that are left


def prune_if_due(store: HistoryStore, patience: float = 0, *, by_age: bool = True, is_changed: bool = True) -> bool:
    """Prune if a limit is exceeded. Returns False if others kept the history busy for `patience` seconds.

    Without `is_changed`, the workspace is taken to be as it was at the last check.
    """
    database, settings = store.database, store.settings
    if usage.is_too_large(database, settings, partial(tree_size, store) if is_changed else None):
        return prune(store, patience) is not None
    if by_age and usage.may_be_too_old(database, settings) and _older_than(store, usage.longest_age(settings)):
        prune(store, patience=0)
    return True


def prune(store: HistoryStore, patience: float) -> Pruned | None:
    """Prune now. Returns None if another session is still saving or restoring files after `patience` seconds."""
    deadline, database = time.monotonic() + patience, store.database
    with store.lock.held(lambda: time.monotonic() >= deadline) as is_alone:
        if not is_alone:
            return None
        before, pruning = usage.size(database, exact=True), _Pruning(store)
        pruning.forget(_older_than(store, store.settings.keep_days * usage.DAY))
        pruning.fit()
        after = usage.size(database)
        log.debug("pruned %s turns, and %s bytes", pruning.forgotten, before - after)
        return Pruned(pruning.forgotten, max(before - after, 0), after)


class _Pruning:
    """One run, for which the store's lock is held alone. A *piece* is what takes space: a chunk, or a whole content."""

    def __init__(self, store: HistoryStore) -> None:
        self._store, self._database, self._execute = store, store.database, store.database.execute
        self.forgotten = 0
        self._listings = References(store.contents)
        self._manifests = store.contents.manifests()
        self._sizes = store.contents.sizes(usage.link_sizes(store.database))
        query = "SELECT snapshot FROM workspace UNION SELECT snapshot FROM checkpoints WHERE ended IS NULL"
        query += " UNION SELECT snapshot FROM jobs UNION SELECT snapshot FROM commands"
        self._live = self._listings.below(digest for (digest,) in self._execute(query) if digest)
        self._newest = usage.newest_change(store.database)

    def fit(self) -> None:
        settings, present = self._store.settings, self._pieces(self._live)
        state = self._execute("SELECT total(size) FROM state")[0][0]
        floor = self._bytes(present) + state + usage.unrelated(self._database)
        most = usage.allowed(settings, floor)
        room = most - floor
        target = floor + room * _TARGET
        if (size := self._sweep()) > target:
            spared = self._referred_to("turn = ? OR new_mode IS NULL", self._newest)
            size = self._drop_large(size, target, room / 4, self._live | spared)
            # Forgetting the rest does not make up for a newest change that is too large, so it costs at most half.
            newest = self._bytes(self._pieces(spared) - present) + self._newest_output()
            target += newest if newest > room * _TARGET else max(newest - room / 2, 0)
            while size > target and (older := self._expendable()):
                share = min((size - target) / max(size - floor - newest, 1), 0.2)
                self.forget(older[: int(len(older) * max(share, 0.02)) + 1])
                size = self._sweep()
        is_over = size > most - settings.max_mb * MIB / 20
        self._execute(
            "UPDATE workspace SET floor = ?, tree = ?, spared_turn = ?, spared = ?",
            (int(floor), tree_size(self._store), self._newest, size if is_over else 0),
        )
        self._database.shrink()

    def forget(self, turns: list[int]) -> None:
        """Delete these turns, and the monitor's records from before the oldest that is left."""
        if not turns:
            return
        for turn in turns:
            self._delete_output(turn)
        # In this order, so that no turn is left that could be undone with only some of its changes.
        for table, column in (("checkpoints", "turn"), ("changes", "turn"), ("operations", "turn"), ("turns", "id")):
            self._database.execute_each(f"DELETE FROM {table} WHERE {column} = ?", [(turn,) for turn in turns])
        observations = self._execute(
            "SELECT id FROM observations WHERE NOT EXISTS (SELECT 1 FROM turns) OR id <= "
            "(SELECT max(id) FROM observations WHERE turn BETWEEN 1 AND (SELECT min(id) - 1 FROM turns))"
        )
        self._database.execute_each("DELETE FROM observations WHERE id = ?", observations)
        self._execute("DELETE FROM monitors WHERE session NOT IN (SELECT session FROM observations)")
        self.forgotten += len(turns)

    def _drop_large(self, size: float, target: float, share: float, kept: set[bytes]) -> int:
        """Step 2. `share` is what large things may go on taking, and `kept` are digests. Returns the new size."""
        kept = kept | self._listings.below(self._trees())
        fixed, large = self._pieces(kept), max(ALWAYS_COPIED, self._store.settings.max_mb * MIB / 1000)
        files: dict[bytes, dict[bytes, None]] = defaultdict(dict)  # the large versions of each path, oldest first
        pieces: dict[bytes, set[bytes]] = {}  # of each of them
        for path, *digests in self._execute("SELECT path, old_content, new_content FROM changes ORDER BY turn"):
            for digest in digests:
                if digest not in kept and (digest in self._manifests or self._sizes.get(digest, 0) > large):
                    files[path][digest] = None
                    if digest not in pieces:
                        pieces[digest] = self._pieces([digest]) - fixed
        outputs = self._outputs()
        outputs.pop(self._last_turn(), None)
        users = Counter(piece for own in pieces.values() for piece in own)
        wanted = min(size - target, self._bytes(users) + sum(outputs.values()) - share)

        groups: list[tuple[int, Iterable[bytes | int]]] = [(sum(outputs.values()), sorted(outputs))]
        groups += [(self._bytes(set().union(*map(pieces.__getitem__, own))), own) for own in files.values()]
        dropped = set()
        for item in (item for _, items in sorted(groups, key=lambda group: -group[0]) for item in items):
            if wanted <= 0:
                break
            if isinstance(item, int):
                self._delete_output(item)
                wanted -= outputs[item]
            elif item not in dropped:
                dropped.add(item)
                users.subtract(pieces[item])
                wanted -= self._bytes(piece for piece in pieces[item] if not users[piece])
        self._mark(dropped)
        return self._sweep()

    def _mark(self, dropped: set[bytes]) -> None:
        """Give up these copies. A new version keeps its digest, since undo only compares that."""
        rows = self._execute("SELECT turn, path, old_content, new_content FROM changes")
        self._database.execute_each(
            "UPDATE changes SET old_content = ? WHERE turn = ? AND path = ?",
            [(dropped_mark(old), turn, path) for turn, path, old, _ in rows if old in dropped],
        )
        self._store.contents.discard(dropped)
        # A turn goes too if all it made are versions that were replaced and are now dropped. Only the oldest do:
        # after a gap, a rewind would miss their files.
        emptied = {turn for turn, *_ in rows} - {turn for turn, _, _, new in rows if new not in dropped}
        older = self._expendable()
        self.forget(older[: next((at for at, turn in enumerate(older) if turn not in emptied), len(older))])

    def _sweep(self) -> int:
        """Step 1. Returns the size that is left."""
        self._execute("UPDATE workspace SET sweeps = sweeps + 1")
        self._store.contents.keep_only(self._live | self._referred_to("1"))
        self._database.shrink()
        return usage.size(self._database, exact=True)

    def _referred_to(self, condition: str, *values: object) -> set[bytes]:
        """The digests that some rows of `changes` refer to, with all that is below those of directories."""
        rows = self._execute(f"SELECT old_content, new_content FROM changes WHERE {condition}", values)
        return {digest for row in rows for digest in row if digest} | self._listings.below(
            self._trees(condition, *values)
        )

    def _trees(self, condition: str = "1", *values: object) -> set[bytes]:
        """The listings that stand for whole directories in some rows of `changes`."""
        sides = (f"SELECT {side}_mode, {side}_content FROM changes WHERE {condition}" for side in ("old", "new"))
        versions = (Version(mode or 0, content) for query in sides for mode, content in self._execute(query, values))
        return {one.content for one in versions if is_directory(one) and len(one.content) == DIGEST_SIZE}

    def _pieces(self, digests: Iterable[bytes]) -> set[bytes]:
        return {piece for digest in digests for piece in (digest, *self._manifests.get(digest, ()))}

    def _bytes(self, pieces: Iterable[bytes]) -> int:
        return sum(self._sizes[piece] + _ROW for piece in pieces if piece in self._sizes)

    def _expendable(self) -> list[int]:
        """The turns that may be forgotten for their size, oldest first."""
        spared = (self._newest, self._last_turn())
        return [turn for turn in _finished(self._store) if turn not in spared]

    def _last_turn(self) -> int:
        """The turn whose result may just have referred the model to its output."""
        turn: int = self._execute("SELECT coalesce(max(id), 0) FROM turns WHERE status != 'running'")[0][0]
        return turn

    def _outputs(self) -> dict[int, int]:
        """The size of each finished turn's output that has a file of its own."""
        files = usage.statuses(self._database, "output")
        return {turn: files[str(turn)].st_size for turn in _finished(self._store) if str(turn) in files}

    def _newest_output(self) -> int:
        return self._outputs().get(self._last_turn(), 0)

    def _delete_output(self, turn: int) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._store.journal.output_path(turn))


def _finished(store: HistoryStore) -> list[int]:
    """The turns that may be forgotten, oldest first."""
    rows = store.database.execute(
        "SELECT id FROM turns WHERE status != 'running' "
        "AND id NOT IN (SELECT turn FROM checkpoints WHERE ended IS NULL) ORDER BY id"
    )
    return [turn for (turn,) in rows]


def _older_than(store: HistoryStore, seconds: float) -> list[int]:
    ages = store.journal.ages(store.settings.keep_days * usage.DAY)
    return [turn for turn in _finished(store) if ages.get(turn, 0) > seconds]
