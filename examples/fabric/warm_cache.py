"""Learned responses of type P (prewarming): learn which report follows a login, and compute it in advance."""

import functools
import tempfile

from cortex.fabric import Fabric


@functools.cache
def report(name):
    return name, sum(range(200_000))


occasion = {"event": "login", "user": "ada"}

with tempfile.TemporaryDirectory() as directory, Fabric(f"{directory}/reflexes.db") as fabric:
    for day, wanted in enumerate(["sales"] * 7 + ["stock"], 1):
        report.cache_clear()
        if hit := fabric.lookup("P", occasion):
            report(hit.response)
        report(wanted)
        print(f"day {day}: {wanted} was {'warm' if report.cache_info().hits else 'cold'}")
        fabric.observe("P", occasion, wanted, success=True)
        if hit and hit.response != wanted:
            fabric.observe("P", occasion, hit.response, success=False)
