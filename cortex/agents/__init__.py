"""Saved agents: jobs that are defined in an `agent.json` and run with nobody watching. Needs the `agents` extra.

    schema           the keys and types of `agent.json`
    validation       parses a definition and reports its errors
    lint             warnings about a definition that is valid
    dead_routes      the warnings about routes that no run can take
    completion       what may be written at a place in a definition, for the editor
    repository       loads and saves definitions
    templates        `{{placeholders}}` in text
    shell_template   placeholders in a shell command, where a value must never become code
    routing          which step comes next
    cron, patterns   what a cron trigger's schedule and a file trigger's paths mean
    diagram          the workflow as a graph
    event_types      the events in a run's log
    steps            performs one step
    engine           triggers, queues, executes and records runs

Only `engine` imports DBOS, and a model's client is imported only when a step asks a model.
"""
