"""The `code_mode` tool as the model sees it.

`schema` has its definition, and `arguments` checks a call of it. `transcript` gathers what a program prints, and `text`
fits that, with the value, the error and the notes, into the result's budget.
"""
