"""Handlers for view."""
