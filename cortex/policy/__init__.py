"""A project's settings and reflexes, kept current."""
