"""The doctor's trial of the main job in a scratch project: a command, git, a search, a write and its undo."""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from cortex.config.installation import install_command
from cortex.install import probes
from cortex.install.findings import Finding, problem

_FILES = {"src/app.py": "needle = 1\n", "docs/index.md": "text\n"}
_STEPS = {
    "command": "run a command",
    "git": "use git",
    "search": "search",
    "write": "change files",
    "rename": "let a command move a file between directories",
    "undo": "undo a turn",
}
# Each step is tried by itself, so that one failure does not hide another.
_PROGRAM = """
def expect(found, wanted):
    if found != wanted:
        raise ValueError(f"expected {wanted!r}, got {found!r}")
def output(done):
    if not done.ok:
        raise ValueError(done.stderr.strip() or f"exit code {done.exit_code}")
    return done.stdout
steps = dict(
    command=lambda: expect(output(sh("echo $((6 * 7))")), "42\\n"),
    git=lambda: (output(git("init", "-q")), expect(git.status().is_clean, False)),
    search=lambda: expect((glob("**/*.py"), [m.file for m in grep("needle")]), (["src/app.py"], ["src/app.py"])),
    write=lambda: (edit("src/app.py", "1", "2"), Path("new").write_text("x"), expect(read("src/app.py")[-2], "2")),
    rename=lambda: output(sh([sys.executable, "-ISc", "import os; os.rename('docs/index.md', 'src/index.md')"])),
)
faults = {}
for name, step in steps.items():
    try:
        step()
    except Exception as error:
        faults[name] = str(error) or repr(error)
faults
"""
_CURES = {
    "git: command not found": "Install git, and put it on the PATH.",
    "cross-device": "Use Linux 5.19 or later; docs/SECURITY.md says under Older kernels what stands in the way here.",
    "confinement could not be set up": (
        "Allow the Landlock and seccomp system calls in this container, "
        'or do without them: confinement = "off" in your cortex.toml.'
    ),
    "No space left": "Free some space in the temporary directory.",
}


class Tried(NamedTuple):
    works: dict[str, bool]
    findings: list[Finding]


def run(confinement: str) -> Tried:
    with probes.scratch_project() as (directory, env):
        for name, text in _FILES.items():
            Path(directory, name).parent.mkdir()
            Path(directory, name).write_text(text)
        env["CORTEX_CONFINEMENT"] = confinement
        result, fault = _cortex(directory, env, "run", "--json", "-c", _PROGRAM)
        if fault or not isinstance(faults := result.get("value"), dict):
            why = fault or str(result.get("error"))
            return Tried(dict.fromkeys(_STEPS, False), [problem(f"no program runs: {why[:300]}", cure(why))])
        if "write" not in faults and (
            fault := _cortex(directory, env, "undo", "--json")[1] or _left_changed(directory)
        ):
            faults["undo"] = fault
    if "command" in faults:
        faults.pop("rename", None)  # the same failure again
    findings = [problem(f"a program cannot {_STEPS[step]}: {why[:300]}", cure(why)) for step, why in faults.items()]
    untried = {"undo": "write", "rename": "command"}
    return Tried({step: step not in faults and untried.get(step) not in faults for step in _STEPS}, findings)


def cure(fault: str) -> str:
    known = (advice for sign, advice in _CURES.items() if sign in fault)
    python = f"Python {platform.python_version()} at {sys.base_prefix}"
    return next(known, f"Run `{install_command()}`. If that does not help, try another build than {python}.")


def _cortex(directory: str, env: dict[str, str], *arguments: str) -> tuple[dict[str, object], str]:
    """The command's JSON, or what went wrong."""
    command = [sys.executable, "-P", "-m", "cortex", *arguments]
    try:
        done = subprocess.run(
            command, cwd=directory, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=probes.PATIENCE
        )
        return json.loads(done.stdout), ""
    except subprocess.TimeoutExpired:
        return {}, f"no answer in {probes.PATIENCE} s"
    except ValueError:
        return {}, done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"exit code {done.returncode}"


def _left_changed(directory: str) -> str:
    paths = (
        path
        for path in Path(directory).rglob("*")
        if path.is_file() and ".git" not in path.relative_to(directory).parts
    )
    found = {os.path.relpath(path, directory): path.read_text() for path in paths}
    changed = sorted(name for name in found.keys() | _FILES.keys() if found.get(name) != _FILES.get(name))
    return f"it left {', '.join(changed)} changed" if changed else ""
