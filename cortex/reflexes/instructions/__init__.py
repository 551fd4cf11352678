"""Compile plain instructions, such as those in AGENTS.md, into clauses of `.reflex/abide.yaml`. No model is used.

A wrong rule is worse than none. So a sentence is compiled only if a pattern accounts for the whole of it, and nothing
around it makes it conditional. Any other is reported as not understood.

- `documents` finds the instruction files, and splits their Markdown into passages with their headings.
- `sentences` splits a passage, and reads each sentence's form: never, ask before, or use this and not that.
- `activities` reads what a sentence forbids: running a command, changing a file, pushing and so on.
- `vocabulary` has the words that those two know.
- `update` works out and writes the changes to `abide.yaml`.
"""
