"""The only shell parser in Cortex. It turns bash source into a syntax tree, and never runs anything.

    nodes       the tokens and the syntax tree
    words       scans one word: its quotes, variables and substitutions
    lexer       scans keywords, operators and simple commands; `parse` and `tokenize` are the entry points
    parser      builds the tree from the tokens, by recursive descent
    source_map  reports the offsets of quoted and evaluated text, for callers that edit a script

The parser is our own because a misread word is a wrong verdict, and because every hook pays for its import:

- tree-sitter-bash takes the `/` of `rm -rf 2>/dev/null /` for part of the redirection, and rejects valid commands that
  agents write, such as `python <<EOF 2>&1 | tail` and `for f do ...; done`.
- bashlex rejects 51 of the 2,609 commands of the test corpus, takes over 100 ms to import, and is under the GPL.
"""
