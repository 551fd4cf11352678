"""What a harness's own shell commands change. Only hooks tell of them.

commands           shares out the workspace's changes among them
command_turns      stores those as turns that can be undone newest first
command_processes  guesses whether one is still running
"""
