"""Handlers for fetching."""
