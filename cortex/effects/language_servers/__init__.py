"""Language servers, which say where a name is defined.

`catalogue` finds the server for a language, `pool` keeps a session's servers running and current, `lsp` and `tsserver`
speak the two protocols, and `connection` carries their messages. Only `pool` is imported before a server is needed.
"""
