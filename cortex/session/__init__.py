"""A session: the public face in `face`, one turn from top to bottom in `runner`."""

from cortex.session.session import Session

__all__ = ["Session"]
