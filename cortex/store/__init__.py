"""One SQLite database for each project: the journal of turns, and each session's `state`."""
