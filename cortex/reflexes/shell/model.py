"""Stand-ins for text that is only known once the command runs.

They are Unicode noncharacters, so a partly known value is still a plain string that can be joined, split and passed on.
"""

UNSET = "\ufdd0"  # a variable that may hold anything, or nothing
UNKNOWN = "\ufdd1"  # any text, such as a command's output
FETCHED = "\ufdd2"  # text from the network
NAME = "\ufdd3"  # some relative name, which is not empty and does not lead upwards
BREAK = "\ufdd4"  # between the items of an array, which stay apart even in quotes

FILE = f"./{NAME}"  # a name that is known to be a file's, and so no branch's
AROUND_FILE = UNKNOWN * 3  # any text, but made from such a name; all other rules read it as `UNKNOWN`

OPAQUE = (UNSET, UNKNOWN, FETCHED)


def is_known(text: str) -> bool:
    return text.isascii() or not any(mark in text for mark in (*OPAQUE, NAME))


def names_file(text: str) -> bool:
    return FILE in text or AROUND_FILE in text


def is_glob(text: str) -> bool:
    return "*" in text or "?" in text or "[" in text


def shown(text: str) -> str:
    for mark in (*OPAQUE, NAME):
        text = text.replace(mark, "…")
    return text.replace(BREAK, " ")
