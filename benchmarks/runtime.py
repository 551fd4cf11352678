"""The runtime

Whole turns through `Session.run`, with default settings and every feature on. Computation is processor time, the best
of 15.
"""

import subprocess
import sys
import threading
import time

import psutil

from benchmarks.harness import Row, compare, scratch_session, succeed

_COMPUTATION = """
import time
class Point:
    def __init__(self, x, y):
        self.x, self.y = x, y
def work():
    counts = {}
    for n in range(300_000):
        point = Point(n, n % 97)
        counts[point.y] = counts.get(point.y, 0) + point.x * point.x
    return sorted(counts.items())
started = time.process_time()
work()
print(time.process_time() - started)
"""


def measure() -> list[Row]:
    return [_computation(), _read_many(), _memory_under_output()]


def _computation() -> Row:
    with scratch_session() as (session, _):
        plain = [sys.executable, "-I", "-c", _COMPUTATION]
        pairs = [
            (float(succeed(session, _COMPUTATION).output), float(subprocess.check_output(plain))) for _ in range(15)
        ]
    ours, baseline = (min(times) * 1000 for times in zip(*pairs, strict=True))
    return Row("Pure computation", ours, baseline, "ms", "plain CPython", 1.05)


def _read_many() -> Row:
    with scratch_session() as (session, root):
        names = [f"pkg{n // 50}/module{n}.py" for n in range(5000)]
        for name in names:
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_text(f"# {name}\n" + "value = compute(1, 2, 3)\n" * 80)
        paths = [str(root / name) for name in names]

        def directly() -> dict[str, str]:
            texts = {}
            for path in paths:
                with open(path, encoding="utf-8") as file:
                    texts[path] = file.read()
            return texts

        code = "len(fs.read_many([f'pkg{n // 50}/module{n}.py' for n in range(5000)]))"
        ours, plain = compare(lambda: succeed(session, code), directly, 15)
    return Row("`read_many` of 5,000 files, whole turn", ours * 1000, plain * 1000, "ms", "`open().read()`", 1.5)


def _memory_under_output() -> Row:
    host = psutil.Process()
    with scratch_session() as (session, _):
        succeed(session, "1")
        sizes = [host.memory_info().rss]
        turn = threading.Thread(target=succeed, args=(session, "for _ in range(10**4): print('x' * 99_999)"))
        turn.start()
        while turn.is_alive():
            sizes.append(host.memory_info().rss)
            time.sleep(0.002)
    return Row("Growth of the host while 1 GB is printed", (max(sizes) - sizes[0]) / 1e6, 50, "MB", "the limit", 1)
