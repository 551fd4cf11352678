"""The private parts of `glob` and `grep`: `scope` chooses the files, and `prefilter` makes ripgrep's pattern."""
