"""The process that runs a program: forked beforehand, confined, used for one turn."""
