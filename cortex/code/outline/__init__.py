"""Find the definitions in source text. This loads native parsers, so only a parser process imports it.

collector    parses, visits the nodes that may define something, and qualifies names by what encloses them
python, javascript, go, rust, java, c
             what those nodes are in a language; `javascript` has TypeScript too, and `c` has C++
others       languages for which a table of node kinds is enough
repair       keeps an unclosed bracket from hiding the definitions after it
strings      the strings that must keep their indentation when a definition is replaced
"""

from cortex.code.definitions import Definition
from cortex.code.outline import c, go, java, javascript, others, python, rust
from cortex.code.outline.collector import Collector

_COLLECT = {
    "python": python.collect,
    "javascript": javascript.collect,
    "typescript": javascript.collect,
    "tsx": javascript.collect,
    "go": go.collect,
    "rust": rust.collect,
    "java": java.collect,
    "c": c.collect,
    "cpp": c.collect,
}


def definitions(text: str, language: str) -> list[Definition]:
    """In the order of their starts. Text with syntax errors gives those that can be found."""
    out = Collector(text, language)
    _COLLECT.get(language, others.collect)(out)
    return out.found
