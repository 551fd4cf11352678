"""How the turns that hold a job's writes take part in an undo.

They count as the work of the turn that started the job. So after one turn starts a server, the next edits a file and
the server logs a line, a plain undo takes back the edit. A doubtful turn may hold the user's edits, so it is
never chosen.
"""

from collections.abc import Collection, Iterable

from cortex.history.jobs.job_writes import written_by_jobs
from cortex.history.store import HistoryStore
from cortex.history.versions import paths_of, with_parents
from cortex.store.changes import Change
from cortex.store.jobs import JobLog
from cortex.store.journal import is_alive
from cortex_prompts import abbreviate_list, render


def default_turns(store: HistoryStore, session: str | None) -> list[int]:
    """The turns that a plain undo takes back together, oldest first. It is empty if there are none.

    They are the newest turn whose changes stand, what its jobs wrote later, and what other jobs wrote to its files.
    """
    newest = store.log.newest_to_undo(session) or 0
    later = JobLog(store.database).certain_turns(newest, session)
    undone = {turn: undo for turn, _ in later if (undo := store.log.undone_by(turn))}
    standing = [(turn, starter) for turn, starter in later if turn not in undone]
    # A job whose writes were undone before is passed over, or one that keeps writing would take every undo.
    again = {starter for turn, starter in later if turn in undone} if newest else set()
    first = max([newest, *(starter for _, starter in standing if starter not in again)])
    chosen = [newest] if newest and first == newest else []
    paths = {change.path for change in store.log.changes(newest)} if chosen and standing else set()
    for turn, starter in standing:
        its = [change.path for change in store.log.changes(turn)]
        if starter == first or not paths.isdisjoint(with_parents(*its)):
            chosen.append(turn)
            paths.update(its)
    return chosen


def written_meanwhile(store: HistoryStore, changes: Iterable[Change]) -> set[str]:
    """The paths that a running job has written again since its writes were recorded, a moment ago.

    They are no conflict, or an undo could never catch up with a job that logs all the time.
    """
    if not store.has_jobs():
        return set()
    since = [Change(one.path, one.new, store.versions.observe(one.path).version) for one in changes if not one.shared]
    newest = JobLog(store.database).newest_content
    return written_by_jobs(store, [one for one in since if one.old != one.new and newest(one.path) == one.old.content])


def remarks(store: HistoryStore, turns: Collection[int]) -> list[str]:
    """What to say of jobs once these turns have been taken back."""
    job_log = JobLog(store.database)
    starters = job_log.starters(turns)
    running = [job for job in job_log.watched() if is_alive(job.host) and not job.activity.ending]
    said = [render("jobs.still_running", name=job.name, turn=job.turn) for job in running if job.turn in starters]
    left = [(turn, doubtful) for turn, doubtful in job_log.turns_of(starters) if not store.log.undone_by(turn)]
    for section, is_doubtful in (("jobs.left", False), ("jobs.left_doubtful", True)):
        if numbers := [turn for turn, doubtful in reversed(left) if doubtful == is_doubtful and turn not in turns]:
            changes = [change for turn in numbers for change in store.log.changes(turn)]
            paths = sorted({*paths_of(changes)} or {change.path for change in changes})
            said.append(render(section, paths=abbreviate_list(paths), turns=abbreviate_list(list(map(str, numbers)))))
    return said
