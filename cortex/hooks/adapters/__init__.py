"""One module for each harness: its events, its tools, its replies, and what it lets a hook do.

Some are short, but they stay apart because a hook imports only the one that it needs.
CONTRIBUTING.md has the steps to add a harness.
"""
