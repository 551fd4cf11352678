"""What background jobs write after the turn that started them.

job_writes       records it, in turns of its own
job_attribution  tells it from the work of others
job_turns        fits those turns into an undo
"""
