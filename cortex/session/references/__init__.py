"""`refs` and `rename` within a turn. The reasoning about names is in `cortex.code.references`.

`sources` reads the files that spell a name, `servers` gets a language server past the gate, `questions` asks it about
each occurrence, and `search` joins these.
"""
