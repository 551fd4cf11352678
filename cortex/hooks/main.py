"""The hook's process: a payload in, a reply out. It asks the hook server, and otherwise judges the call by itself."""

import os

from cortex.hooks import NAMES, client


def run_and_exit(arguments: list[str]) -> None:
    os._exit(run(arguments, is_whole_process=True))  # all is written and closed, so the interpreter need not tidy up


def run(arguments: list[str], root: str = "", *, is_whole_process: bool = False) -> int:
    """Answer the event on standard input. Returns the exit code."""
    words = [word for argument in arguments for word in argument.split("=", 1)]
    options = dict(zip(words[::2], words[1::2], strict=False))
    if (agent := options.get("--agent", "")) not in NAMES:
        from cortex.hooks import error_log

        problem = f"hook needs --agent, with one of {', '.join(NAMES)}"
        error_log.log(agent, problem)
        _write(2, f"cortex: {problem}\n".encode())
        return 1  # most harnesses take 2 for a refusal
    event, payload, output = options.get("--event", ""), _read_input(), None
    if not (root or os.environ.get("CORTEX_LOG")):  # the log goes to this process's standard error
        output = client.ask(client.find_servers(), agent, event, payload)
    if output is None:
        if is_whole_process:
            from cortex.hooks import fast_imports

            fast_imports.install()
        from cortex.hooks.replying import reply_to

        output = reply_to(agent, event, payload, root)
    exit_code, stdout, stderr = output
    _write(1, stdout)
    _write(2, stderr)
    return exit_code


def _read_input() -> bytes:
    try:
        with open(0, "rb", closefd=False) as stream:
            return stream.read() or b""
    except OSError:
        return b""  # which is then reported as no JSON


def _write(descriptor: int, data: bytes) -> None:
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    except OSError:
        pass  # the harness has stopped listening
