"""The `cortex` command."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["hook"] and not any(word.startswith(("-h", "--help", "-C")) for word in sys.argv[2:]):
        from cortex.hooks.main import run_and_exit

        run_and_exit(sys.argv[2:])  # without click, which is slow to import: this runs twice for each tool call

    from cortex.cli import dispatch

    sys.exit(dispatch(sys.argv[1:]))


if __name__ == "__main__":
    main()
