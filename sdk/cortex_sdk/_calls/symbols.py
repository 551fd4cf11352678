"""Messages for symbols."""
