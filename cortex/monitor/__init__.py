"""From events to stuck, progress, completion and relevance. No I/O, no clock and no model.

An `Event` is digested into a small `Observation`, which is all that the reflexes and the journal need of it.
"""
