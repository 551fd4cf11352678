"""The `cortex` command."""

import gc
import sys


def main() -> None:
    if sys.argv[1:2] == ["hook"] and not any(word.startswith(("-h", "--help", "-C")) for word in sys.argv[2:]):
        from cortex.hooks.main import run_and_exit

        run_and_exit(sys.argv[2:])  # without click, which is slow to import: this runs twice for each tool call

    # Most objects come from imports and last as long as the process. Searching them for garbage, as it starts and
    # again as it exits, would take a quarter of a short command's time.
    gc.set_threshold(10_000)
    from cortex.cli import dispatch

    exit_code = dispatch(sys.argv[1:])
    if sys.argv[1:2] == ["run"]:  # its session is closed, and freeing the modules would only keep the caller waiting
        from cortex.cli import exit_now

        exit_now(exit_code)
    gc.freeze()
    sys.exit(exit_code)


if __name__ == "__main__":
    main()
