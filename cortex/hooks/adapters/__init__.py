"""One file for each coding agent: its events, its tools, its replies, and what it lets a hook do."""
