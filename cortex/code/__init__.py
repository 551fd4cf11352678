"""Source code as text: its definitions, structural patterns and syntax errors. No I/O."""
