"""Data files as text: parse them, and change keys while every other line stays. No I/O."""
