"""The ways to confine a process."""
