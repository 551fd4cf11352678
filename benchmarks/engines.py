"""Cortex and its peers behind one interface, for `benchmarks.peers`.

Each engine is a context manager that gives a function to run programs. For the measures that need a new process, run
`python -m benchmarks.engines NAME JOB` in a scratch directory; it prints the figure on its last line.
"""

import contextlib
import io
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

Run = Callable[[str], str]  # from a program to what it printed; each has a fresh namespace and `read(path)`


def read(path: str) -> str:
    with open(path, encoding="utf-8") as file:
        return file.read()


@contextlib.contextmanager
def cortex() -> Iterator[Run]:
    from cortex import Session

    with Session(".") as session:
        yield lambda code: session.run(code, timeout=600).output


@contextlib.contextmanager
def monty() -> Iterator[Run]:
    from pydantic_monty import Monty

    def run(code: str) -> str:
        printed: list[str] = []
        with pool.checkout() as session:
            session.feed_run(code, external_lookup={"read": read}, print_callback=lambda _, text: printed.append(text))
        return "".join(printed)

    with Monty() as pool:
        yield run


@contextlib.contextmanager
def smolagents() -> Iterator[Run]:
    from smolagents.local_python_executor import LocalPythonExecutor

    def run(code: str) -> str:
        executor = LocalPythonExecutor(["*"], timeout_seconds=None)
        executor.send_tools({"read": read})
        return executor(code).logs

    yield run


@contextlib.contextmanager
def restricted() -> Iterator[Run]:
    """The stock policy, with every built-in and import, and guards that allow all."""
    import builtins
    import operator
    import warnings

    from RestrictedPython import Guards, PrintCollector, compile_restricted

    in_place = {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow"}
    in_place |= {"|": "or", "&": "and", "^": "xor", "<<": "lshift", ">>": "rshift"}
    operators = {f"{sign}=": getattr(operator, f"i{name}") for sign, name in in_place.items()}
    guards = {
        "__builtins__": builtins,
        "__name__": "__main__",
        "__metaclass__": type,
        "_getattr_": getattr,
        "_getitem_": operator.getitem,
        "_getiter_": iter,
        "_write_": lambda target: target,
        "_inplacevar_": lambda sign, left, right: operators[sign](left, right),
        "_apply_": lambda function, *arguments, **options: function(*arguments, **options),
        "_unpack_sequence_": Guards.guarded_unpack_sequence,
        "_iter_unpack_sequence_": Guards.guarded_iter_unpack_sequence,
        "read": read,
    }
    warnings.simplefilter("ignore")

    def run(code: str) -> str:
        collector = PrintCollector(getattr)
        exec(compile_restricted(code), {**guards, "_print_": lambda _: collector})
        return collector()

    yield run


@contextlib.contextmanager
def script() -> Iterator[Run]:
    """No sandbox: each program is written to a file, and run by a new Python process."""

    def run(code: str) -> str:
        if "read(" in code and "__future__" not in code:  # nothing may come before a `__future__` import
            code = "def read(path):\n    with open(path) as file: return file.read()\n" + code
        Path("script.py").write_text(code)
        return subprocess.run([sys.executable, "-I", "script.py"], capture_output=True, text=True).stdout

    yield run


ENGINES = {
    "Cortex": cortex,
    "pydantic-monty": monty,
    "smolagents": smolagents,
    "RestrictedPython": restricted,
    "python script.py": script,
}


def _failures(run: Run) -> int:
    """How many of the ordinary programs do not print `OK`."""
    failed = 0
    for line in (Path(__file__).parent.parent / "tests/cases/programs.jsonl").read_text().splitlines():
        try:
            with contextlib.redirect_stdout(io.StringIO()) as direct:
                printed = run(json.loads(line)["code"])
        except BaseException:
            printed = ""
        failed += "OK" not in (printed + direct.getvalue()).split()
    return failed


def _memory(run: Run) -> float:
    """The megabytes that this process and its descendants use after 20 turns."""
    import psutil

    for _ in range(20):
        run("print(1)")
    total = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 1e6


if __name__ == "__main__":
    jobs = {"start": lambda run: int(run("print(1)")), "failures": _failures, "memory": _memory}
    with ENGINES[sys.argv[1]]() as engine:
        os.write(1, f"\n{jobs[sys.argv[2]](engine)}".encode())
