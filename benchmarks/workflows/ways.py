"""The three sets of tools that the workflows compare: a harness's usual ones, one shell tool, and `code_mode`."""

from typing import Any

from cortex import Session, tool_schema

NATIVE, SHELL, CODE_MODE = WAYS = ("native calls", "one shell tool", "code_mode")

# Each tool's description, its parameters, and the program that does its work in the scratch project.
_TOOLS = {
    "Bash": (
        "Run a bash command in the project's directory, and get its output.",
        ["command"],
        "str(sh(inputs['command'], timeout=300))",
    ),
    "Glob": ("List the files that match a glob pattern.", ["pattern"], "'\\n'.join(glob(inputs['pattern']))"),
    "Grep": (
        "Search the files for a regular expression. Gives file:line:text.",
        ["pattern"],
        "'\\n'.join(f'{m.file}:{m.line}:{m.text}' for m in grep(inputs['pattern']))",
    ),
    "Read": (
        "Read a file. Lines come with their numbers.",
        ["path"],
        "''.join(f'{n}\\t{line}' for n, line in enumerate(read(inputs['path']).splitlines(True), 1))",
    ),
    "Edit": (
        "Replace a text that occurs once in a file, which you must have read.",
        ["path", "old", "new"],
        "edit(inputs['path'], inputs['old'], inputs['new']) and 'The file has been updated.'",
    ),
}


class Tools:
    """The tools of one way: their definitions for the model, and a way to call them."""

    def __init__(self, way: str, session: Session) -> None:
        self._way, self._session = way, session

    def definitions(self) -> list[dict[str, Any]]:
        if self._way == CODE_MODE:
            return [tool_schema("anthropic")]
        return [_definition(name) for name in (_TOOLS if self._way == NATIVE else ["Bash"])]

    def call(self, name: str, arguments: dict[str, Any]) -> str:
        if name == "code_mode":
            options = {key: arguments[key] for key in ("timeout", "atomic", "inputs") if key in arguments}
            return self._session.run(arguments["code"], **options).text
        result = self._session.run(_TOOLS[name][2], inputs=arguments)  # so that a live model is confined too
        return result.value if result.ok else result.text


def _definition(name: str) -> dict[str, Any]:
    description, parameters, _ = _TOOLS[name]
    properties = {parameter: {"type": "string"} for parameter in parameters}
    schema = {"type": "object", "properties": properties, "required": parameters}
    return {"name": name, "description": description, "input_schema": schema}
