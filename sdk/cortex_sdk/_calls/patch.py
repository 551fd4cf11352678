"""Messages for patch."""
