"""Messages for results."""
