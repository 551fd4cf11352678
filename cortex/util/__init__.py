"""Helpers that know nothing of sessions, rules or settings."""
