"""What the user has agreed to in a project. docs/TRUST.md has the rules as a user sees them.

- `files` reads the policy files as they are on disk.
- `policy` decides which version of them is in force, and stores what the user has trusted.
"""
