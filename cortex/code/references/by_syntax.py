"""Where an occurrence is defined, as far as scopes and imports show it. It knows no types, and says so by silence."""

import os
import re

from cortex.code.references.occurrence import FILE_SCOPE, SCRIPTS, Occurrence, Occurrences, same_class

_SCRIPT_SUFFIX = re.compile(r"(?:/index)?(?:\.d)?(?:\.[cm]?[jt]sx?)?$")
_PYTHON_SUFFIX = re.compile(r"(?:/__init__)?\.py[iw]?$")
_JAVA_ROOT = re.compile(r"^.*/src/\w+/java/")


class Syntax:
    def __init__(self, found: Occurrences, language: str) -> None:
        self.found, self._language = found, language
        self._top_level = [each for each in found.all if each.binds and each.scope == FILE_SCOPE]
        self._by_module: dict[str, list[Occurrence]] = {}
        if language in SCRIPTS:
            for path, in_file in found.in_file.items():
                exported = [each for each in in_file if each.is_export] or found.bindings(path, -1)
                self._by_module.setdefault(_SCRIPT_SUFFIX.sub("", path, 1), []).extend(exported)
        elif language == "python":
            for each in self._top_level:
                self._by_module.setdefault(_PYTHON_SUFFIX.sub("", each.path), []).append(each)

    def definitions(self, place: Occurrence) -> list[Occurrence]:
        if place.role == "use":
            return self._of_bare_name(place)
        if place.role in ("import", "access") and place.source:
            return self._in_module(place)
        if place.role == "access":
            return self._of_access(place)
        if place.binds and self._language in ("c", "cpp") and place.scope == FILE_SCOPE and place.kind != "static":
            return self._linked_together()
        return []

    def relatives(self, target: Occurrence) -> list[Occurrence]:
        """The other declarations of a function or variable of C, such as its prototypes."""
        return self.definitions(target) if self._language in ("c", "cpp") else []

    def may_be_related(self, target: Occurrence) -> list[Occurrence]:
        """The declarations that only types could tell from the target or from an override of it."""
        if not target.is_member:
            is_linked = self._language in ("c", "cpp") and target.scope == FILE_SCOPE and target.kind != "static"
            return [each for each in self._top_level if is_linked and each.kind == "prototype"]
        if self._language == "go" or (self._language == "cpp" and target.owner_start < 0):
            return self.found.members
        return [each for each in self.found.members if each.bases or target.bases]

    def _of_bare_name(self, place: Occurrence) -> list[Occurrence]:
        found, language = self.found, self._language
        bindings = found.bindings(place.path, place.start)
        if bindings and bindings[0].scope != FILE_SCOPE:
            # In Go, Rust, Java and C, a local variable exists only from its declaration on.
            is_hoisted = language == "python" or language in SCRIPTS
            return bindings if is_hoisted or (len(bindings) == 1 and bindings[0].start < place.start) else []
        if language == "python":
            in_class_body = [each for each in found.members_of(place) if each.scope[0] > place.scope[0]]
            return [each for each in in_class_body if not each.receiver and each.start < place.start] or bindings
        if language in ("java", "cpp"):
            if members := found.members_of(place):
                return members
            if found.members and (place.bases or language == "cpp"):  # it may be inherited
                return []
        if language in ("c", "cpp") and not any(each.kind == "static" for each in bindings):
            is_alone = len({each.source for each in self._top_level}) == 1
            defined_here = [each for each in bindings if each.kind != "prototype" and is_alone]
            return self._linked_together() or defined_here
        if bindings or language not in ("go", "java"):
            return bindings
        imports = [each for each in found.in_file[place.path] if each.role == "access" and not each.owner]
        if language == "java" and imports:
            return self._of_access(imports[0])
        return [each for each in self._top_level if _package(each.path) == _package(place.path)]

    def _of_access(self, place: Occurrence) -> list[Occurrence]:
        if place.receiver == "self":
            return self.found.members_of(place)
        if self._language == "java":
            directory = "/" + place.receiver.replace(".", "/")
            if classes := [each for each in self._top_level if os.path.dirname(each.path).endswith(directory)]:
                return classes
        if self._language == "cpp" and (linked := self._linked_together()) and linked[0].source == place.receiver:
            return linked
        # `Cart.total`. A name in lower case is more likely a variable, of which there may be many.
        members = [each for each in self.found.members if each.owner == place.receiver]
        is_class = place.receiver[:1].isupper() and all(same_class(each, members[0]) for each in members)
        return members if is_class else []

    def _in_module(self, place: Occurrence) -> list[Occurrence]:
        directory = os.path.dirname(place.path)
        if self._language != "python":
            module = _SCRIPT_SUFFIX.sub("", os.path.normpath(os.path.join(directory, place.source)), 1)
            return self._by_module.get(module, []) if place.source.startswith(".") else []
        relative = place.source.lstrip(".").replace(".", "/")
        if dots := len(place.source) - len(relative):
            return self._by_module.get(os.path.normpath(os.path.join(directory, *[".."] * (dots - 1), relative)), [])
        modules = [module for module in self._by_module if module.endswith(f"/{relative}")]
        # `import json` does not mean a json.py that lies in a package.
        modules = [module for module in modules if not os.path.exists(f"{module.removesuffix(relative)}__init__.py")]
        return self._by_module[modules[0]] if len(modules) == 1 else []

    def _linked_together(self) -> list[Occurrence]:
        """The project's declarations with external linkage, provided that they can only be of one thing."""
        external = [each for each in self._top_level if each.kind != "static"]
        defining_files = {each.path for each in external if each.kind != "prototype"}
        return external if len(defining_files) <= 1 and len({each.source for each in external}) == 1 else []


def _package(path: str) -> str:
    return os.path.dirname(_JAVA_ROOT.sub("", path))
