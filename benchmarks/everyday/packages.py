"""Fetch an open-source package at a fixed version, and set it up as its developers would have it."""

import contextlib
import json
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import CHECKOUT

_CACHE = CHECKOUT / "build" / "packages"
_IGNORED = "/.venv\n/node_modules\n__pycache__\n.pytest_cache\n*.egg-info\n"
_PYTEST = "pytest==8.3.5"


class Package(NamedTuple):
    """A release on PyPI or, if it has an `npm_test` script, on npm. `needs` is what its tests import."""

    name: str
    version: str
    needs: tuple[str, ...] = ()
    npm_test: str = ""

    @property
    def test_command(self) -> str:
        return "npm test" if self.npm_test else "pytest"

    def fetch(self) -> Path:
        """The directory with the package, which is set up once. Its `.gitignore` is written last."""
        cached = _CACHE / f"{self.name}-{self.version}"
        if not (cached / ".gitignore").exists() or (cached / ".gitignore").read_text() != _IGNORED:
            shutil.rmtree(cached, ignore_errors=True)
            self._install(cached)
        return cached

    def copy_to(self, root: Path) -> None:
        """Fills `root` with the source, the tests, and a `.venv` or `node_modules`."""
        cached = self.fetch()
        shutil.copytree(cached, root, symlinks=True, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
        # A virtual environment's scripts, and its pointer to the source, hold the directory that it was made in.
        site = root / ".venv/lib" / f"python{sysconfig.get_python_version()}" / "site-packages"
        for path in [*root.glob(".venv/bin/*"), *site.glob("*.pth"), *site.glob("__editable__*.py")]:
            if not path.is_symlink():
                path.write_bytes(path.read_bytes().replace(bytes(cached), bytes(root)))

    def passes(self, root: Path) -> bool:
        command = ["npm", "test"] if self.npm_test else [root / ".venv/bin/pytest"]
        return subprocess.run(command, cwd=root, capture_output=True, timeout=600).returncode == 0

    def _install(self, directory: Path) -> None:
        pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
        directory.mkdir(parents=True)
        with tempfile.TemporaryDirectory() as downloads:
            if self.npm_test:
                run(downloads, "npm", "pack", f"{self.name}@{self.version}")
            else:
                run(downloads, *pip, "download", "--no-deps", "--no-binary", self.name, f"{self.name}=={self.version}")
            run(directory, "tar", "-xzf", next(Path(downloads).iterdir()), "--strip-components=1", "--no-same-owner")
        if self.npm_test:
            # A release's own scripts also lint and audit, with tools and files that it does not include.
            manifest = json.loads((directory / "package.json").read_text())
            manifest |= {"scripts": {"test": self.npm_test}, "devDependencies": {}}
            (directory / "package.json").write_text(json.dumps(manifest, indent=2) + "\n")
            (directory / ".npmrc").write_text("update-notifier=false\n")
            run(directory, "npm", "install", "--save-dev", "--no-package-lock", "--ignore-scripts", *self.needs)
        else:
            run(directory, sys.executable, "-m", "venv", "--without-pip", ".venv")
            run(directory, *pip, "--python", ".venv/bin/python", "install", "--editable", ".", _PYTEST, *self.needs)
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(directory / "dist")  # a built copy would still have the line that a task breaks
        (directory / ".gitignore").write_text(_IGNORED)


def run(directory: Path | str, *command: str | Path) -> None:
    if (done := subprocess.run(command, cwd=directory, capture_output=True, text=True)).returncode:
        raise RuntimeError(f"{command} failed:\n{done.stdout}{done.stderr}")
