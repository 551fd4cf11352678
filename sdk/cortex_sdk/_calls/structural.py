"""Messages for structural."""
