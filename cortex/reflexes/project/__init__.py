"""A project's own reflexes: found in `.reflex/`, run confined in processes of their own, and asked in JSON."""
