"""`Occurrence`, one place where a name is spelled, and `Occurrences`, all such places in a project."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

Role = Literal[
    "declaration",  # def x, x = 1, a parameter, self.x = 1
    "import",  # binds the name to something in another module
    "use",  # x
    "access",  # a.x, and the x of `import x as y`
    "keyword",  # f(x=1), and in Python {"x": 1}
    "string",  # "x" or "a.x", which may be looked up as the program runs
    "mention",  # inside a longer string or a doc comment; it counts only if a server resolves it
]
Span = tuple[int, int]

FILE_SCOPE: Span = (-1, 1 << 62)
SCRIPTS = ("javascript", "typescript", "tsx")  # their files can import each other


class Occurrence(NamedTuple):
    """Offsets count characters. Apart from `path`, `start` and `role`, a field is set only where it applies."""

    path: str
    start: int
    role: Role
    scope: Span = FILE_SCOPE  # where a declared name is visible; for any other role, the innermost scope around it
    is_member: bool = False  # it declares a method, field or property
    owner: str = ""  # the name of a member's class, or of the class around the place
    owner_start: int = -1  # where that class's own name is
    bases: tuple[str, ...] = ()  # the names in that class's heading
    receiver: str = ""  # the `a` of `a.x`; "self" for `this` and its like
    source: str = ""  # the module that it is imported from, as the file spells that; in C++, its namespace
    shorthand: Literal["", "object", "pattern"] = ""  # `o = {x}` or `{x} = o`
    is_export: bool = False  # `exports.x = ...`, a key of `module.exports = {...}`, or an entry of `__all__`
    value: int = -1  # where the second x is, in `x: x` and `x = function x`
    kind: Literal["", "function", "fixture", "parameter", "static", "prototype"] = ""
    is_private: bool = False  # a member that subclasses neither inherit nor override
    in_interface: bool = False  # a member of an interface or of an object type

    @property
    def is_on_prototype(self) -> bool:
        return self.receiver.endswith(".prototype")

    @property
    def binds(self) -> bool:
        """Whether it makes the bare name mean something in its scope."""
        return self.role in ("declaration", "import") and not self.is_member and not self.is_export


class Occurrences:
    """The occurrences of one name, in files of one language."""

    def __init__(self, found: Iterable[Occurrence]) -> None:
        self.all = list(found)
        self.at = {(each.path, each.start): each for each in self.all}
        self.in_file: dict[str, list[Occurrence]] = {}
        self._bindings: dict[str, dict[Span, list[Occurrence]]] = {}
        for each in self.all:
            self.in_file.setdefault(each.path, []).append(each)
            if each.binds:
                self._bindings.setdefault(each.path, {}).setdefault(each.scope, []).append(each)
        self.members = [each for each in self.all if each.is_member]

    def bindings(self, path: str, offset: int) -> list[Occurrence]:
        """The declarations and imports that give the bare name its meaning at an offset."""
        scopes = self._bindings.get(path, {})
        around = [scope for scope in scopes if scope[0] <= offset < scope[1]]
        return scopes[max(around, key=lambda scope: (scope[0], -scope[1]))] if around else []

    def same_variable(self, binding: Occurrence) -> list[Occurrence]:
        return self._bindings[binding.path][binding.scope]

    def members_of(self, place: Occurrence) -> list[Occurrence]:
        """The declarations of the name in the class that `place` is in."""
        return [each for each in self.members if same_class(each, place)]


Answers = dict[Occurrence, list[Occurrence | None]]
"""Where each occurrence is defined. None is a place outside the project, and an empty list means that nobody knows."""


def same_class(one: Occurrence, other: Occurrence) -> bool:
    if not one.owner or one.owner != other.owner:
        return False
    # A member that is defined outside its class, as in `int Cart::total()`, knows only the class's name.
    return min(one.owner_start, other.owner_start) < 0 or (one.path, one.owner_start) == (other.path, other.owner_start)
