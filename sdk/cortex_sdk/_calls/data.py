"""Messages for data."""
