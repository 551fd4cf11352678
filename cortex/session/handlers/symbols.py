"""Handlers for symbols."""
