"""Run saved agents durably, on DBOS. `face.Engine` is the way in; `records` and `events` read without a database."""
