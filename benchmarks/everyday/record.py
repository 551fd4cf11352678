"""Record a model's calls on one task. The model runs these commands, and sees nothing but what they print.

    python -m benchmarks.everyday.record DIRECTORY start NUMBER native|shell|code_mode
    python -m benchmarks.everyday.record DIRECTORY call < REQUEST
    python -m benchmarks.everyday.record DIRECTORY answer < TEXT

A request is a program for `code_mode`, a command for the shell tool, or, for any tools, a JSON list of calls that each
have a `name` and an `input`. `answer` checks the outcome and saves the recording.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

from benchmarks.everyday.tasks import TASKS, recording_path
from benchmarks.workflows.ways import CODE_MODE, NATIVE, SHELL, Tools
from cortex import Session

_WAYS = {"native": NATIVE, "shell": SHELL, "code_mode": CODE_MODE}


def main(directory: str, action: str, *arguments: str) -> None:
    root, home, saved = (Path(directory, name).resolve() for name in ("project", "home", "play.json"))
    if action == "start":
        root.mkdir(parents=True)
        home.mkdir()
        TASKS[int(arguments[0])].prepare(root)
        saved.write_text(json.dumps({"task": int(arguments[0]), "way": _WAYS[arguments[1]], "requests": []}))
    play = json.loads(saved.read_text())
    task, way = TASKS[play["task"]], play["way"]
    if action == "answer":
        recording = {"requests": play["requests"], "answer": sys.stdin.read().strip()}
        recording_path(task, way).write_text(json.dumps(recording, indent=1) + "\n")
        print("The outcome is right." if task.is_done(root, recording["answer"]) else "The outcome is wrong.")
        return
    os.environ.update(HOME=str(home), CORTEX_HOME=str(home / "cortex"))
    with Session(root, id="recording") as session:
        tools = Tools(way, session, has_options=True)
        if action == "start":
            for tool in tools.definitions():
                print(f"Tool {tool['name']}: {tool['description']}\n{json.dumps(tool['input_schema'])}\n")
            print(f"Task: {task.prompt}")
            return
        play["requests"].append(calls := _calls(way, sys.stdin.read().removesuffix("\n")))
        saved.write_text(json.dumps(play))
        print("\n=====\n".join(tools.call(call["name"], call["input"]) for call in calls))


def _calls(way: str, request: str) -> list[dict[str, Any]]:
    if way == NATIVE or request.startswith('[{"name"'):
        return list(json.loads(request))
    return [
        {"name": "Bash", "input": {"command": request}} if way == SHELL else {"name": way, "input": {"code": request}}
    ]


if __name__ == "__main__":
    main(*sys.argv[1:])
