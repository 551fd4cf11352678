"""Settings, where they come from, and the directories that they make special."""
