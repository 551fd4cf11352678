"""Messages for references."""
