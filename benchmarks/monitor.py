"""The monitor

The first rows compare the same turns with the monitor, and with a stand-in that does nothing. Their medians leave out
the writing of the trace files, which happens in one turn every two seconds. The other rows check that the cost does not
grow: the processor time for an event late and early in a long session, the same for a hook, which also decodes and
encodes the monitor's memory, and one large output against small ones.
"""

import itertools
import time
from functools import partial
from types import SimpleNamespace
from typing import Any

import msgspec

from benchmarks.harness import Row, compare, scratch_session, succeed
from cortex import Session
from cortex.config.settings import Monitor
from cortex.monitor.events import Event
from cortex.monitor.observations import observe
from cortex.monitor.scoring import Memory, judge

_TURNS = {"a trivial turn": "{}", "a turn that reads": "read('a'), {}", "a turn with a command": "sh('cat a').ok, {}"}
_FAILURE = "tests/test_a.py:{0}: AssertionError\nFAILED tests/test_a.py::test_{0} - assert 1 == 2\n1 failed in 0.1s\n"
_NO_FEEDBACK = SimpleNamespace(
    after=lambda *_, **__: [], save=lambda: None, export=lambda **_: None, follow=lambda _: None, stop_reason=""
)
_NUMBERS = itertools.count()


def _turn(session: Session, program: str, feedback: Any) -> None:
    """Runs a turn with this feedback service. Each program has a new number, so that it does not look like a loop."""
    session._runner.services.feedback = feedback
    succeed(session, program.format(next(_NUMBERS)))


def _stored_after(count: int) -> bytes:
    """The memory of a session in which every result is new, which fills it soonest."""
    memory, settings = Memory(), Monitor()
    for number in range(count // 2):
        judge(memory, observe(Event("Edit", paths=[f"{number}.py"], old="a", new=str(number)), str), settings)
        judge(memory, observe(Event("Bash", f"pytest -k {number}", output=_FAILURE.format(number)), str), settings)
    return msgspec.msgpack.encode(memory)


def _hook(stored: bytes) -> None:
    memory = msgspec.msgpack.decode(stored, type=Memory)
    judge(memory, observe(Event("Read", paths=["a.py"], output="text"), str), Monitor())
    msgspec.msgpack.encode(memory)


def measure() -> list[Row]:
    rows = []
    for name, program in _TURNS.items():
        with scratch_session() as (session, root):
            (root / "a").write_text("text\n" * 20)
            services = session._runner.services.feedback, _NO_FEEDBACK
            ours, baseline = compare(*(partial(_turn, session, program, feedback) for feedback in services), rounds=400)
        rows.append(Row(f"The monitor in {name}", 100 * ours / baseline, 100, "%", "without it", 1.1))
    memory, settings, times = Memory(), Monitor(), []
    for number in range(50_000):
        started = time.process_time()
        judge(memory, observe(Event("Edit", paths=[f"{number}.py"], old="a", new=str(number)), str), settings)
        judge(memory, observe(Event("Bash", f"pytest -k {number}", output=_FAILURE.format(number)), str), settings)
        times.append((time.process_time() - started) / 2 * 1e6)
    first, last = sum(times[:5000]) / 5000, sum(times[-5000:]) / 5000
    rows.append(Row("An event among the last 10,000 of 100,000", last, first, "µs", "the first 10,000", 1.2))
    late, early = compare(*(partial(_hook, _stored_after(count)) for count in (20_000, 1000)), rounds=400)
    rows.append(Row("An event in a hook, after 20,000", late * 1e6, early * 1e6, "µs", "after 1,000", 1.2))
    events = (Event("Bash", "pytest", output=_FAILURE.format(1) * count) for count in (200_000, 20_000))
    large, small = compare(*(partial(observe, event, str) for event in events), rounds=3)
    return [*rows, Row("Reading 20 MB of test output", large, small * 10, "s", "2 MB, ten times", 1.5)]
