"""A harness's own permission rules, taken over so that `code_mode` is no way around them. They can only tighten.

model       what a harness says about itself, and its rules in one form
sources     reads settings files, and remembers which, so that a change is noticed
harness     finds out which harness has started this process, and with which arguments
subjects    splits an operation into the files, commands, URLs and tools that rules name, with `tracked_files`
service     keeps a session's rules current, and gives the verdict on an operation
overrides   tightens Cortex's sandbox to match a harness's

`claude`, `codex`, `copilot`, `cursor`, `gemini` and `opencode` each read one harness's settings, with a function
`read`, helped by the modules whose names start with theirs. `unknown` does so for any other MCP client.
"""
