"""Feed the monitor from turns and hooks, journal what it finds, and say so to the model."""
