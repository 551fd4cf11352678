"""Which directory in `projects/` holds a project's data, whatever has become of the project's path.

- `places` describes a project's top directory, compares two descriptions, and searches for one that has moved.
- `identity` matches a project with its record, and keeps the records.

The usual case, in which nothing has changed, is in `cortex.config.paths` and imports neither.
"""
