"""Handlers for references."""
