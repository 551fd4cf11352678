"""Read a command as bash would, without running it: source -> tokens -> syntax tree -> calls and file accesses."""
