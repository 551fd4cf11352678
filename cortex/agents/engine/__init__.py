"""Run saved agents durably, on the DBOS workflow library. A run goes from trigger to record like this:

1. Something triggers it. `triggers` keeps DBOS's cron schedules and the `file_triggers` in step with the saved
   definitions. A webhook, a web page or `cortex agent run` calls `Engine.start`.
2. `run_requests` makes a `RunRequest`, which holds the input and a copy of the definition. It puts that on a DBOS
   queue in the `database`, and writes the run's record as `queued`.
3. An `executor`, which is any `cortex worker` or `cortex web` process, takes it from the queue. If there is none,
   `foreground` makes `cortex agent run` the executor of its own run.
4. `workflow` performs the steps one after another. DBOS checkpoints each result, and `events` logs the progress.
   For the run's page, `live_output` keeps what a step prints, and `details` the routes that were taken.
5. After the last step, a successful run queues the agents of its `chain`. Then `records` gets its final status.

If an executor dies, `liveness` shows that to the others, and one of them resumes the run from its checkpoints. Only the
interrupted step runs again.

Other packages use `engine.Engine`. `records` and `events` are plain files, which can be read without DBOS.

The database holds these names, so unfinished runs depend on them: the workflows `cortex.run` and `cortex.tick`, the
queues `runs` and `ticks`, the checkpoints' names, and the fields of `RunRequest` and of each checkpointed result.
"""
