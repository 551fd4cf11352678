"""Find files as git sees them, and the lines in them that could match."""

from cortex.effects.search.ripgrep import Sieve, Sifted
from cortex.effects.search.searcher import Searcher
from cortex.effects.search.selection import Query

__all__ = ["Query", "Searcher", "Sieve", "Sifted"]
