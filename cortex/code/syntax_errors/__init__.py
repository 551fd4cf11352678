"""Find the syntax error that an edit brought into a file. Whatever may be valid is let pass.

`screen` is the quick first look, which needs no library. `compare` is the entry point of a parser process. It gets each
version's errors from `python`, `data` or `trees`, and the last of these weighs them with `tokens` and `c_rules`.
`leniency` adds the slips that a grammar lets pass.
"""
