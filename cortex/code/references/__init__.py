"""Which places in a project's source mean the same thing as one definition.

`scanning` finds every place where a name is spelled, and its role there. Something then says where each place is
defined: a language server, or `by_syntax` and `hierarchy`. `linking` turns those answers into certain and unsure
references, `renaming` checks a new name and makes the new texts, and `leftovers` makes edits for the unsure ones.
"""
