"""Read the patch format that Codex, Copilot and OpenCode share."""

from msgspec import Struct

_HEADINGS = {"*** Add File": "add", "*** Update File": "update", "*** Delete File": "delete"}


class FilePatch(Struct):
    verb: str
    path: str
    moved_to: str = ""
    removed: list[str] = []
    added: list[str] = []
    text: str = ""  # its hunks as they were written


def read_patch(text: str) -> list[FilePatch]:
    files: list[FilePatch] = []
    for line in text.split("\n"):
        heading, _, path = line.strip().partition(":")
        if heading in _HEADINGS and path:
            files.append(FilePatch(_HEADINGS[heading], path.strip()))
        elif files and heading == "*** Move to":
            files[-1].moved_to = path.strip()
        elif files and line.startswith(("+", "-", " ", "@@")):
            files[-1].text += f"{line}\n"
            if line[0] in "+-":
                (files[-1].added if line[0] == "+" else files[-1].removed).append(line[1:] + "\n")
    if not files:
        raise ValueError("the patch names no file")
    return files
