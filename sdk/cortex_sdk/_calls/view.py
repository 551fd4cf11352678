"""Messages for view."""
