"""Each task's project, its scripted calls for each way, and the check of its outcome."""

import ast
import json
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness import CHECKOUT
from benchmarks.workflows.ways import CODE_MODE, NATIVE

# Stands in for a model: it yields each request's calls, is sent their results, and returns its answer.
Script = Generator[list[tuple[str, dict[str, Any]]], Any, str]

_TESTS = "python3 -m unittest"
_READS_IN_A_BATCH = 30


class Task(NamedTuple):
    """`prepare` fills an empty project, `script` gives one way's calls, and `is_done` checks the project and answer."""

    name: str
    prompt: str
    prepare: Callable[[Path], object]
    script: Callable[[str], Script]
    is_done: Callable[[Path, str], bool]


def _bash(command: str) -> list[tuple[str, dict[str, Any]]]:
    return [("Bash", {"command": command})]


def _program(way: str, code: str, script: str) -> list[tuple[str, dict[str, Any]]]:
    """One call: `code` for code mode, or the same work as a shell `script`."""
    return [("code_mode", {"code": code})] if way == CODE_MODE else _bash(script)


def _passes(root: Path) -> bool:
    return subprocess.run([sys.executable, "-B", "-m", "unittest"], cwd=root, capture_output=True).returncode == 0


def _config(number: int, env: str, port: int) -> str:
    name = f"service-{number}"
    settings = {
        "name": name,
        "env": env,
        "host": "0.0.0.0",
        "port": port,
        "database": {"host": f"db.{env}.internal", "name": name, "pool": {"min": 2, "max": 10}, "ssl": True},
        "cache": {"url": f"redis://cache.{env}.internal/{number}", "ttlSeconds": 300},
        "logging": {"level": "info", "format": "json", "redact": ["authorization", "cookie"]},
        "http": {"timeoutMs": 5000, "retries": 3, "origins": [f"https://{name}.example.com"]},
        "features": {"search": True, "exports": False, "audit": True},
    }
    return json.dumps(settings, indent=2) + "\n"


def _configs(development_port: int | None) -> dict[str, str]:
    return {
        f"packages/service-{number}/config/{file}.json": _config(number, env, port or 3000 + number)
        for number in range(10)
        for file, env, port in (("local", "development", development_port), ("live", "production", None))
    }


def _prepare_configs(root: Path) -> None:
    for name, text in _configs(None).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (root / "test_configs.py").write_text(
        "import glob, json, unittest\nclass Configs(unittest.TestCase):\n    def test_ports(self):\n"
        "        for name in glob.glob('packages/*/config/*.json'):\n"
        "            with open(name) as file: self.assertGreater(json.load(file)['port'], 1024)\n"
    )


def _refactor(way: str) -> Script:
    if way == NATIVE:
        (found,) = yield [("Grep", {"pattern": '"env": "development"'})]
        paths = [line.partition(":")[0] for line in found.splitlines()]
        texts = yield [("Read", {"path": path}) for path in paths]
        olds = [re.findall(r'"port": \d+', text)[0] for text in texts]
        yield [
            ("Edit", {"path": path, "old": old, "new": '"port": 8080'}) for path, old in zip(paths, olds, strict=True)
        ]
        yield _bash(_TESTS)
    else:
        code = f"""for m in grep('"env": "development"'):
    write(m.file, re.sub(r'"port": \\d+', '"port": 8080', read(m.file)))
sh("{_TESTS}")"""
        script = """grep -rl '"env": "development"' packages | xargs -t sed -i -E 's/"port": [0-9]+/"port": 8080/'"""
        yield _program(way, code, f"{script} && {_TESTS}")
    return "The port is now 8080 in all 10 development configs, and the tests pass."


def _has_ports(root: Path, answer: str) -> bool:
    return all(json.loads((root / name).read_text()) == json.loads(text) for name, text in _configs(8080).items())


def _prepare_sources(root: Path) -> None:
    """Modules of the standard library, of 2 to 12 KB each."""
    library = Path(sysconfig.get_path("stdlib"))
    left_out = {"site-packages", "test", "tests", "idlelib", "encodings", "lib2to3", "turtledemo"}
    files = sorted(path for path in library.rglob("*.py") if left_out.isdisjoint(path.relative_to(library).parts))
    (root / "src").mkdir()
    for path in [path for path in files if 2000 < path.stat().st_size < 12_000][:150]:
        shutil.copy(path, root / "src" / "_".join(path.relative_to(library).parts))


def _long_functions(text: str) -> list[str]:
    functions = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef))
    return [node.name for node in functions if node.end_lineno - node.lineno >= 80]


def _audit(way: str) -> Script:
    if way == NATIVE:
        (listed,) = yield [("Glob", {"pattern": "src/*.py"})]
        paths, lines = listed.splitlines(), []
        for start in range(0, len(paths), _READS_IN_A_BATCH):
            batch = paths[start : start + _READS_IN_A_BATCH]
            for path, text in zip(batch, (yield [("Read", {"path": path}) for path in batch]), strict=True):
                lines += [f"{path} {name}" for name in _long_functions(re.sub(r"(?m)^\d+\t", "", text))]
        return "\n".join(lines)
    body = """    for n in ast.walk(ast.parse({text})):
        if isinstance(n, ast.FunctionDef) and n.end_lineno - n.lineno >= 80:
            print(f, n.name)"""
    code = "import ast\nfor f in glob('src/*.py'):\n" + body.format(text="read(f)")
    script = "import ast, glob\nfor f in glob.glob('src/*.py'):\n" + body.format(text="open(f).read()")
    (printed,) = yield _program(way, code, f"python3 - <<'E'\n{script}\nE")
    return str(printed)


def _names_all(root: Path, answer: str) -> bool:
    names = [name for path in (root / "src").iterdir() for name in _long_functions(path.read_text())]
    return bool(names) and all(name in answer for name in names)


def _prepare_fault(root: Path) -> None:
    shutil.copytree(
        CHECKOUT / "examples" / "shop", root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__")
    )
    shipping = root / "shop" / "shipping.py"
    shipping.write_text(shipping.read_text().replace("= 5000", "= 50000"))


def _fix(way: str) -> Script:
    change = {"path": "shop/shipping.py", "old": "50000", "new": "5000"}
    if way == NATIVE:
        yield [*_bash(_TESTS), ("Glob", {"pattern": "shop/*.py"})]
        yield [("Read", {"path": f"shop/{name}.py"}) for name in ("shipping", "prices")]
        yield [("Edit", change), *_bash(_TESTS)]
    else:
        look = f"print(sh('{_TESTS}'))\nfor f in glob('shop/*.py'): print(f, read(f))"
        yield _program(way, look, f"{_TESTS}; tail -n+1 shop/*.py")
        fix = f"edit('shop/shipping.py', '50000', '5000')\nsh('{_TESTS}')"
        yield _program(way, fix, f"sed -i s/50000/5000/ shop/shipping.py && {_TESTS}")
    return "FREE_FROM in shop/shipping.py had a zero too many. The tests pass now."


TASKS = (
    Task(
        "Refactor of 10 configs",
        f'Set "port" to 8080 in each config whose "env" is "development", then run `{_TESTS}`.',
        _prepare_configs,
        _refactor,
        _has_ports,
    ),
    Task("Audit of 150 files", "List the functions in src/ with over 80 lines.", _prepare_sources, _audit, _names_all),
    Task(
        "Diagnose and fix",
        f"`{_TESTS}` fails. Fix the code in shop/.",
        _prepare_fault,
        _fix,
        lambda root, _: _passes(root),
    ),
)
