"""`cortex web`: the pages, the API and the webhooks, on FastAPI. Needs the `agents` extra.

    app                       builds the application and serves it
    security                  tokens, the checks on every request, and the limits on size and rate
    state                     what routes depend on: the server's state, the body, the chosen project
    api, webhooks             the public routes
    agents, turns, reflexes   the pages, and the private `/ui` routes that their buttons call
    saving                    saving a definition, for both the API and the editor
    naming                    the id of an agent that is saved by its name
    rendering                 the Jinja environment for `templates/`
    layout, drawing           the workflow diagram

The server renders all HTML. The scripts in `static/` only fetch pages and send what a button's attributes say.
"""
