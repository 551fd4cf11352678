"""Warn of a turn whose saved copies exceed `history.max_mb`. Pruning spares them only while it is the newest change."""

from collections import Counter
from collections.abc import Sequence

from cortex.config.settings import MIB
from cortex.history.store import HistoryStore
from cortex.history.versions import is_directory, is_restorable
from cortex.store import usage
from cortex.store.changes import Change, Version
from cortex_prompts import abbreviate_list, render


def notes(store: HistoryStore, changes: Sequence[Change]) -> list[str]:
    """A sentence for the turn's result, which names the largest paths first; or none."""
    least_room = usage.allowed(store.settings, 0) / 2
    if not any(change.old.content for change in changes) or usage.size(store.database) <= least_room:
        return []
    from cortex.history.references import References, tree_size

    references, contents = References(store.contents), store.contents

    def pieces(version: Version) -> dict[bytes, int]:
        if not (version.content and is_restorable(version)):
            return {}
        digests = references.below([version.content]) if is_directory(version) else [version.content]
        return {piece: size for digest in digests for piece, size in contents.pieces(digest).items()}

    changes = [change for change in changes if not (is_directory(change.old) and change.new.mode)]
    counted = {piece for change in changes for piece in pieces(change.new)}  # the workspace still has these
    sizes: Counter[str] = Counter()
    for change in changes:
        own = pieces(change.old)
        sizes[change.path] = sum(own[piece] for piece in own.keys() - counted)
        counted.update(own)
    floor = usage.unrelated(store.database) + tree_size(store)
    if sizes.total() <= usage.allowed(store.settings, floor) - floor:
        return []
    paths = abbreviate_list([path for path, size in sizes.most_common() if size])
    size, limit = f"{sizes.total() / MIB:.1f}", f"{store.settings.max_mb:g}"
    return [render("history.over_limit", paths=paths, size=size, limit=limit)]
