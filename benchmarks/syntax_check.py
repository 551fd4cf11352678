"""The syntax check

A turn that changes one line in a file of 300, in a warm session, beside the same turn with the check left out. The two
take turns. The target is the turn without the check plus 2 ms.
"""

from itertools import count
from unittest import mock

from benchmarks.harness import Row, compare, scratch_session, succeed
from cortex.session import turn

_ALLOWED = 0.002  # seconds
_PYTHON_METHOD = '''
    def total_{n}(self, items, rate=0.2):
        """The price of the items, with tax."""
        total = 0
        for item in items:
            if item.count > {n} and not item.is_free:
                total += item.price * item.count
            else:
                self.skipped.append((item.name, "too few"))
        return round(total * (1 + rate), 2)
'''
_JAVASCRIPT_METHOD = """
  total{n}(items, rate = 0.2) {{
    let total = 0;
    for (const item of items) {{
      if (item.count > {n} && !item.isFree) {{
        total += item.price * item.count;
      }}
    }}
    return Math.round(total * (1 + rate));
  }}
"""


def measure() -> list[Row]:
    python = "class Cart:\n    skipped = []\n" + "".join(_PYTHON_METHOD.format(n=n) for n in range(30))
    javascript = "class Cart {\n  skipped = [];\n" + "".join(_JAVASCRIPT_METHOD.format(n=n) for n in range(30)) + "}\n"
    return [_edit("Python", "cart.py", python), _edit("JavaScript", "cart.js", javascript)]


def _edit(language: str, name: str, source: str) -> Row:
    with scratch_session() as (session, root):
        (root / name).write_text(source.replace("> 15 ", "> 1000 "))
        limits = count(1000)

        def edit(checked: tuple[str, ...]) -> None:
            limit = next(limits)
            with mock.patch.object(turn, "CHECKED_SUFFIXES", checked):
                succeed(session, f"edit({name!r}, '> {limit} ', '> {limit + 1} ')")

        ours, plain = compare(lambda: edit(turn.CHECKED_SUFFIXES), lambda: edit(()), 200)
    target = round((plain + _ALLOWED) / plain, 2)
    return Row(f"Turn that edits 300 lines of {language}", ours * 1000, plain * 1000, "ms", "no check", target)
