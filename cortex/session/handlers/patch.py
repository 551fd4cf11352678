"""Handlers for patch."""
