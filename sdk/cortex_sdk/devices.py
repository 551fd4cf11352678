"""The device files that a program may open. It has a module of its own so that a hook need not import `wire`."""

# They hold no data and opening them changes nothing, so they need neither a verdict nor a backup.
DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
