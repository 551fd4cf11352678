"""`cortex web`: the pages, the API and the webhooks, on FastAPI. Needs the `agents` extra.

    app                          builds the application and serves it
    security                     tokens, the checks on every request, and the limits on size and rate
    state                        what routes depend on: the server's state, the body, the chosen project
    api, webhooks                the public routes
    rendering, ansi              the Jinja environment for `templates/`, and a terminal's colours as HTML

Each page's module also has the private `/ui` routes that its buttons call.

    turns, turn_rows, approvals  the list of turns, and what waits above it
    sessions, review             the pages of a session and of one turn
    diffs, undo                  their diffs, and the preview of an undo or a rewind
    reflexes, rule_counts        the rules, the monitor and the learned responses
    agents, editor, definitions  saved agents, and the editor of one
    redaction                    masks the secrets in a definition
    saving, naming               saving a definition and choosing its id, for both the API and the editor
    runs, run_steps, run_path    a run, its steps' output, and the route that it took
    run_family                   the runs that it called or chained
    layout, drawing              the workflow diagram

The server renders all HTML. The scripts in `static/` fetch pages, keep them current, and send what a button's
attributes say; each begins with the attributes that it reads. `static/vendor` is built by `make vendor`.
"""
