"""The private parts of `glob` and `grep`."""
