"""Two turns on a scratch copy of `shop`: a rename with its tests and commit, then a command that is refused."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.syntax import Syntax

from cortex import Result, Session

RENAME = r"""
import re

uses = grep(r"\bcalc\b", glob="**/*.py")
for path in {use.file for use in uses}:
    write(path, re.sub(r"\bcalc\b", "order_total", read(path)))
print(f"Renamed {len(uses)} uses.")

tests = sh("python -m unittest")
print(*tests.stderr.splitlines()[-3:])
if tests.ok:
    git("commit", "--all", "--message", "Rename calc to order_total")
[commit.message for commit in git.log(2)]
"""

FORCE_PUSH = 'sh("git push --force origin main")'

console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="cortex-demo-") as scratch:
        isolate(Path(scratch))
        with Session(copy_of_shop(Path(scratch))) as session:
            renamed = show_turn(session, "One program: search, edit, test, commit", RENAME)
            refused = show_turn(session, "A command that a rule refuses", FORCE_PUSH)
    return 0 if renamed.ok and refused.status == "denied" else 1


def isolate(scratch: Path) -> None:
    """Points the environment at `scratch`, so that the user's settings, history and git identity are left alone."""
    for name in [name for name in os.environ if name.startswith(("CORTEX_", "REFLEXKIT_", "GIT_"))]:
        del os.environ[name]
    home = scratch / "home"
    home.mkdir()
    (home / ".gitconfig").write_text("[user]\nname = Demo\nemail = demo@example.com\n")
    os.environ["HOME"] = str(home)
    os.environ["CORTEX_HOME"] = str(home / "cortex")
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])


def copy_of_shop(scratch: Path) -> Path:
    project = shutil.copytree(Path(__file__).parent / "shop", scratch / "shop")
    for arguments in (["init", "--initial-branch=main"], ["add", "."], ["commit", "--message", "Open the shop"]):
        subprocess.run(["git", *arguments], cwd=project, check=True, stdout=subprocess.DEVNULL)
    return project


def show_turn(session: Session, title: str, program: str) -> Result:
    console.rule(title)
    console.print(Syntax("", "python", theme="ansi_dark").highlight(program.strip()))
    result = session.run(program)
    colour = "green" if result.ok else "yellow"
    console.print(f"All that the model reads ({result.status}, {result.duration:.2f} s):", style=f"bold {colour}")
    console.print(result.text, end="\n\n")
    return result


if __name__ == "__main__":
    sys.exit(main())
