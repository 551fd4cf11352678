"""Project rules

A loop reads 5,000 files. One project rule, which stays loaded, judges each read. Each read then passes through one more
process, and checks the rule's files. On a shared machine these ratios can differ by half from run to run.
"""

from functools import partial

from benchmarks.harness import Row, compare, scratch_session, succeed
from cortex.reflexes.project.manage import Editor, starter

_FILES = 5000
_LOOP = f"for number in range({_FILES}): read(f'{{number}}.txt')"


def measure() -> list[Row]:
    rows = []
    for language in ("python", "javascript"):
        with scratch_session() as (plain, plain_root), scratch_session() as (guarded, root):
            for directory in (plain_root, root):
                for number in range(_FILES):
                    (directory / f"{number}.txt").write_text("text")
            editor = Editor(str(root))
            editor.add(editor.plan(*starter("sample", language))[1])
            if guarded.run("sh('echo sample-example')").status != "denied":
                raise RuntimeError(f"the {language} rule does not run")
            ours, baseline = compare(partial(succeed, guarded, _LOOP), partial(succeed, plain, _LOOP), rounds=5)
        rows.append(Row(f"Read {_FILES:,} files past a {language} rule", ours, baseline, "s", "no project rule", 3))
    return rows
