"""Types E and I: learn which commands fixed an error or brought a service back, and suggest them the next time.

When a command or a program fails, other commands run, and it runs again, those in between were an attempt at a fix:

    The second run                     Counted in the fabric
    passes, and no file was edited     a hit for each known fix that was run, or else those commands as a new fix
    fails with the same error          a miss for each known fix that was run
    passes after an edit               nothing, since the edit may have been the fix
    passes on other code               nothing, as after `git stash` or `git switch`
    fails with another error           nothing yet; if it passes later, that ends both errors

The response is a list of commands. The features are {"error": fingerprint} for E, and {"service": name} for I. An
attempt to bring a service back may be ended by another command than the one that began it.
"""

from collections.abc import Iterator, Sequence

from cortex.fabric.captions import Caption
from cortex.fabric.strength import Reflex
from cortex.feedback import failures
from cortex.feedback.actions import Action, Attempt, attempt_in
from cortex.feedback.knowledge import Knowledge, Outcome
from cortex.monitor.events import Observation
from cortex.monitor.fingerprints import digest
from cortex_prompts import render


def error_outcomes(knowledge: Knowledge, past: Sequence[Action], now: Action) -> Iterator[Outcome]:
    """What this run shows about fixes for the errors of its earlier runs.

    If it fails, that is the attempt since its previous run. If it passes, there is one for each different error of its
    earlier runs, with all the commands that ran after that error.
    """
    if not _is_run(now):
        return
    between: list[Action] = []
    ended: set[str] = set()
    for earlier in reversed(past):
        if earlier.identity != now.identity:
            if not earlier.is_job or earlier.details.unfit:
                between.append(earlier)
            continue
        if not (error := error_of(earlier)) or (now.has_failed and error != error_of(now)):
            return
        if error not in ended and (attempt := _attempt(between, now, not now.has_failed)):
            caption = caption_of(earlier.seen)
            yield from (one._replace(caption=caption) for one in knowledge.outcomes("E", {"error": error}, attempt))
        if now.has_failed or earlier.changes_code:  # as in `rm test_a.py; pytest`, which counts as a run of `pytest`
            return
        ended.add(error)


def service_outcomes(knowledge: Knowledge, past: Sequence[Action], now: Action) -> Iterator[Outcome]:
    """What this run shows about the services that were down."""
    if _is_run(now):
        for service in dict.fromkeys(action.details.service for action in past if action.details.service):
            if attempt := _recovery(service, past, now):
                yield from knowledge.outcomes("I", {"service": service}, attempt)


def _recovery(service: str, past: Sequence[Action], now: Action) -> Attempt | None:
    """The attempt to bring this service back that `now` ends, if any."""
    clients = {action.identity for action in past if action.details.service == service}

    def reaches(action: Action) -> bool:
        if action.has_failed or action.is_job:
            return False
        is_probe = action.seen.role == "wait" and action.seen.is_sure
        return action.identity in clients or (is_probe and service in failures.addresses(action.seen.command))

    worked = reaches(now)
    if not (worked or now.details.service == service):
        return None
    between: list[Action] = []
    for earlier in reversed(past):
        if reaches(earlier):
            return None
        if earlier.details.service != service:
            between.append(earlier)
        elif not worked or any(action.could_fix for action in between):  # else it was only slow to start
            return _attempt(between, now, worked)
    return None


def _attempt(newest_first: Sequence[Action], now: Action, worked: bool) -> Attempt | None:
    """The run that ends an attempt may itself change the code, as `git stash; pytest` does."""
    attempt = attempt_in(newest_first[::-1], worked)
    return None if attempt and worked and now.changes_code else attempt


def best_fix(knowledge: Knowledge, failed: Action, learned_before: float) -> tuple[Reflex, str] | None:
    """The fix to suggest after a failure, with its hint. One for a service must be older than `learned_before`."""
    fixes = knowledge.commands("E", {"error": error}) if (error := error_of(failed)) else []
    if service := failed.details.service:
        own = knowledge.commands("I", {"service": service})
        if fix := knowledge.best(one for one in own if one.created_at < learned_before):
            hint = knowledge.hint("fabric.service_hint", fix, service=service)
            has_job = any(line.endswith("&") for line in fix.response)
            return fix, f"{hint}\n{render('fabric.job_hint')}" if has_job else hint
        # A fingerprint leaves out the port, so it may be that of another service's error.
        others = [one.response for one in knowledge.commands("I") if one.features != {"service": service}]
        fixes = [one for one in fixes if one.response not in others or one.response in [it.response for it in own]]
    return (fix, knowledge.hint("fabric.hint", fix)) if (fix := knowledge.best(fixes)) else None


def _is_run(action: Action) -> bool:
    return bool(action.seen.command or action.seen.program) and not action.is_job


def caption_of(seen: Observation) -> Caption:
    """The words for the fingerprint of a failed run. The monitor has masked them."""
    ran = {"command": seen.command} if seen.command else {"program": seen.label}
    stated = {"error": seen.error_line, "failing": ", ".join(seen.failing[:3])}
    return ran | {name: text for name, text in stated.items() if text}


def error_of(action: Action) -> str:
    """The fingerprint of a failed run, or empty. If it stated no error, the command itself is part of it."""
    seen = action.seen
    if not (seen.failed and _is_run(action)):
        return ""
    return seen.error if seen.error and (seen.error_line or seen.failing) else digest(seen.key, seen.result)
