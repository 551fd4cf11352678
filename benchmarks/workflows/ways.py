"""The three sets of tools that the workflows compare: a harness's usual ones, one shell tool, and `code_mode`."""

import json
from typing import Any, NamedTuple

from cortex import Session, tool_schema

NATIVE, SHELL, CODE_MODE = WAYS = ("native calls", "one shell tool", "code_mode")

_MAX_OUTPUT = 30_000  # characters of a command's output that a harness passes on, from both ends


class _Tool(NamedTuple):
    description: str
    parameters: list[str]
    program: str  # does its work in the scratch project, with the arguments in `given`
    options: tuple[tuple[str, str], ...] = ()  # optional parameters, and their types


_TOOLS = {
    "Bash": _Tool(
        "Run a bash command in the project's directory, and get its output.",
        ["command"],
        "str(sh(given['command'], timeout=300))",
    ),
    "Glob": _Tool("List the files that match a glob pattern.", ["pattern"], "'\\n'.join(glob(given['pattern']))"),
    "Grep": _Tool(
        "Search the files for a regular expression. Gives file:line:text.",
        ["pattern"],
        "found = grep(**given)\n"
        "'\\n'.join(dict.fromkeys(f'{m.file}:{n}:{text}' for m in found\n"
        "    for n, text in enumerate(m.context.split('\\n'), m.line - len(m.before))))",
        (("path", "string"), ("glob", "string"), ("context", "integer")),
    ),
    "Read": _Tool(
        "Read a file. Lines come with their numbers.",
        ["path"],
        "lines = [f'{n}\\t{line}' for n, line in enumerate(read(given['path']).splitlines(True), 1)]\n"
        "''.join(lines[max(given.get('offset', 1) - 1, 0):][:given.get('limit', 2000)])",
        (("offset", "integer"), ("limit", "integer")),
    ),
    "Edit": _Tool(
        "Replace a text that occurs once in a file, which you must have read.",
        ["path", "old", "new"],
        "edit(given['path'], given['old'], given['new'], all=given.get('replace_all', False))\n"
        "'The file has been updated.'",
        (("replace_all", "boolean"),),
    ),
}


class Tools:
    """The tools of one way: their definitions for the model, and a way to call them.

    With `has_options`, the native tools offer ranges, context and the like, as a real harness's do.
    """

    def __init__(self, way: str, session: Session, *, has_options: bool = False) -> None:
        self._way, self._session, self._has_options = way, session, has_options

    def definitions(self) -> list[dict[str, Any]]:
        if self._way == CODE_MODE:
            return [tool_schema("anthropic")]
        return [self._definition(name) for name in (_TOOLS if self._way == NATIVE else ["Bash"])]

    def call(self, name: str, arguments: dict[str, Any]) -> str:
        if name == "code_mode":
            options = {key: arguments[key] for key in ("timeout", "atomic", "inputs") if key in arguments}
            return self._session.run(arguments["code"], **options).text
        program = f"given = json.loads(inputs['given'])\n{_TOOLS[name].program}"
        result = self._session.run(program, inputs={"given": json.dumps(arguments)})  # so that a model is confined
        text: str = result.value if result.ok else (result.error or "").splitlines()[-1]
        if name == "Bash" and len(text) > _MAX_OUTPUT:
            return f"{text[: _MAX_OUTPUT // 2]}\n[output truncated]\n{text[-_MAX_OUTPUT // 2 :]}"
        return text

    def _definition(self, name: str) -> dict[str, Any]:
        tool = _TOOLS[name]
        types = dict.fromkeys(tool.parameters, "string") | dict(tool.options if self._has_options else ())
        properties = {parameter: {"type": kind} for parameter, kind in types.items()}
        schema = {"type": "object", "properties": properties, "required": tool.parameters}
        return {"name": name, "description": tool.description, "input_schema": schema}
