"""Find files as git sees them, and the lines in them that could match."""

from cortex.effects.search.ripgrep import Candidates, Prefilter
from cortex.effects.search.searcher import Searcher
from cortex.effects.search.selection import Query

__all__ = ["Candidates", "Prefilter", "Query", "Searcher"]
