"""Handlers for structural."""
