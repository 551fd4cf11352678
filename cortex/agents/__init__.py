"""Saved agents: their definitions, their steps, and the engine that runs them. Needs the `agents` extra."""
