"""The monitor

The same turns with the monitor and with a stand-in that does nothing; the processor time for one event late and early
in a long session; and one large output against a small one. The medians leave out the writing of the
trace files, which one turn in every two seconds does.

Of 20 recorded OpenHands runs from sola-st/llm-agents-study (Islem Bouzenia, MIT), the 5 solved ones get no message, 2
unsolved ones a nudge, and none a stop. `cortex replay` gave that; the runs are not in this repository, the limits were
chosen with them in view, and none of them repeats one command's output ten times.
"""

import itertools
import time
from functools import partial
from types import SimpleNamespace
from typing import Any

from benchmarks.harness import Row, compare, scratch_session, succeed
from cortex import Session
from cortex.config.settings import Monitor
from cortex.monitor.events import Event
from cortex.monitor.observations import observe
from cortex.monitor.scoring import Memory, judge

_TURNS = {"a trivial turn": "{}", "a turn that reads": "read('a'), {}", "a turn with a command": "sh('cat a').ok, {}"}
_FAILURE = "tests/test_a.py:{0}: AssertionError\nFAILED tests/test_a.py::test_{0} - assert 1 == 2\n1 failed in 0.1s\n"
_ABSENT = SimpleNamespace(after=lambda *_, **__: [], export=lambda **_: None, follow=lambda _: None)
_NUMBERS = itertools.count()


def _turn(session: Session, program: str, coach: Any) -> None:
    session._services.feedback = coach
    succeed(session, program.format(next(_NUMBERS)))


def measure() -> list[Row]:
    rows = []
    for name, program in _TURNS.items():
        with scratch_session() as (session, root):
            (root / "a").write_text("text\n" * 20)
            coaches = session._services.feedback, _ABSENT
            ours, baseline = compare(*(partial(_turn, session, program, coach) for coach in coaches), rounds=400)
        rows.append(Row(f"The monitor in {name}", ours * 1e3, baseline * 1e3, "ms", "without it", 1.1))
    memory, settings, times = Memory(), Monitor(), []
    for number in range(50_000):
        started = time.process_time()
        judge(memory, observe(Event("Edit", paths=[f"{number}.py"], old="a", new=str(number)), str), settings)
        judge(memory, observe(Event("Bash", f"pytest -k {number}", output=_FAILURE.format(number)), str), settings)
        times.append((time.process_time() - started) / 2 * 1e6)
    first, last = sum(times[:5000]) / 5000, sum(times[-5000:]) / 5000
    rows.append(Row("An event among the last 10,000 of 100,000", last, first, "µs", "the first 10,000", 1.2))
    events = (Event("Bash", "pytest", output=_FAILURE.format(1) * count) for count in (200_000, 20_000))
    large, small = compare(*(partial(observe, event, str) for event in events), rounds=3)
    return [*rows, Row("Reading 20 MB of test output", large, small * 10, "s", "2 MB, ten times", 1.5)]
