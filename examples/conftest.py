collect_ignore = ["shop"]  # the demo runs those tests, in a copy
