"""Messages of `wire`, by subject."""

from cortex_sdk._calls import data, fetching, patch, references, results, structural, symbols, view  # noqa: F401
