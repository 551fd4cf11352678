"""The shell parser: source text to a syntax tree."""
