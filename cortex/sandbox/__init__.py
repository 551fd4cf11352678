"""Workers, and the loop that serves and watches one for the length of a turn."""
