"""Settings, where they come from, and the folders that they make special."""
