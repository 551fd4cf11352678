"""Handlers for data."""
