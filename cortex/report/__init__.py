"""The `code_mode` tool as the model sees it.

`schema` has its definition, and checks a call's arguments. `transcript` gathers what a program prints, and `text` fits
that, with the value, the error and the notes, into the result's budget.
"""
