"""Messages for fetching."""
