"""The doctor's trial: a real program in a scratch project tries a command, git, a search, a write and its undo."""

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
# Each step, with the words that complete "a program cannot ...".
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
# Advice, by a part of the error message.
_FIXES = {
    "git: command not found": "Install git, and put it on the PATH.",
    "cross-device": "Use Linux 5.19 or later; see Older kernels in docs/SECURITY.md.",
    "confinement could not be set up": (
        "Allow the Landlock and seccomp system calls in this container, "
        'or do without them: confinement = "off" in your cortex.toml.'
    ),
    "No space left": "Free some space in the temporary directory.",
}


class TrialResult(NamedTuple):
    """Whether each step works, by its name, and a finding for each that failed."""

    works: dict[str, bool]
    findings: list[Finding]


def run(confinement: str) -> TrialResult:
    """Run the trial with this value of the `confinement` setting, and the defaults otherwise."""
    with probes.scratch_project() as (directory, env):
        for name, text in _FILES.items():
            Path(directory, name).parent.mkdir()
            Path(directory, name).write_text(text)
        env["CORTEX_CONFINEMENT"] = confinement
        result, fault = _cortex(directory, env, "run", "--json", "-c", _PROGRAM)
        if fault or not isinstance(faults := result.get("value"), dict):
            why = fault or str(result.get("error"))
            return TrialResult(
                dict.fromkeys(_STEPS, False), [problem(f"no program runs: {why[:300]}", suggest_fix(why))]
            )
        if "write" not in faults and (
            fault := _cortex(directory, env, "undo", "--json")[1] or _left_changed(directory)
        ):
            faults["undo"] = fault
    if "command" in faults:
        faults.pop("rename", None)  # the same failure again
    findings = [
        problem(f"a program cannot {_STEPS[step]}: {why[:300]}", suggest_fix(why)) for step, why in faults.items()
    ]
    # A step cannot be tried if the one that it needs has failed.
    needs = {"undo": "write", "rename": "command"}
    return TrialResult({step: step not in faults and needs.get(step) not in faults for step in _STEPS}, findings)


def suggest_fix(fault: str) -> str:
    """Advice for an error message. For one that is not known, the advice is to reinstall."""
    known = (advice for part, advice in _FIXES.items() if part in fault)
    python = f"Python {platform.python_version()} at {sys.base_prefix}"
    return next(known, f"Run `{install_command()}`. If that does not help, try another build than {python}.")


def _cortex(directory: str, env: dict[str, str], *arguments: str) -> tuple[dict[str, object], str]:
    """Run a `cortex` command. Returns its JSON output, and what went wrong if there is none."""
    command = [sys.executable, "-P", "-m", "cortex", *arguments]
    try:
        done = subprocess.run(
            command,
            cwd=directory,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=probes.TIMEOUT_SECONDS,
        )
        return json.loads(done.stdout), ""
    except subprocess.TimeoutExpired:
        return {}, f"no answer in {probes.TIMEOUT_SECONDS} s"
    except ValueError:
        return {}, done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"exit code {done.returncode}"


def _left_changed(directory: str) -> str:
    """Names the files that are not as they were before the trial. Empty if all are."""
    paths = (
        path
        for path in Path(directory).rglob("*")
        if path.is_file() and ".git" not in path.relative_to(directory).parts
    )
    found = {os.path.relpath(path, directory): path.read_text() for path in paths}
    changed = sorted(name for name in found.keys() | _FILES.keys() if found.get(name) != _FILES.get(name))
    return f"it left {', '.join(changed)} changed" if changed else ""
