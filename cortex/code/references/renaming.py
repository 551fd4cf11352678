"""Check a new name, and put it in the place of the old one."""

import keyword
from collections.abc import Collection, Iterable

from cortex.code.references.linking import keeps_old_name
from cortex.code.references.occurrence import FILE_SCOPE, SCRIPTS, Occurrence, Occurrences, same_class
from cortex_prompts import render

_COMMON = "break const continue else for if return "
_C = """auto bool case char default do double enum extern false float goto inline int long register restrict short
    signed sizeof static struct switch true typedef union unsigned void volatile while """
_KEYWORDS = {
    "javascript": """await case catch class debugger default delete do enum export extends false finally function
        implements import in instanceof interface let new null package private protected public static super switch this
        throw true try typeof var void while with yield""",
    "go": "case chan default defer fallthrough func go goto import interface map package range select struct switch "
    "type var _",
    "rust": """abstract as async await become box crate do dyn enum extern false final fn impl in let loop macro match
        mod move mut override priv pub ref self Self static struct super trait true try type typeof unsafe unsized use
        virtual where while yield _""",
    "java": """abstract assert boolean byte case catch char class default do double enum extends false final finally
        float goto implements import instanceof int interface long native new null package private protected public
        short static strictfp super switch synchronized this throw throws transient true try void volatile while _""",
    "c": _C,
    "cpp": _C
    + """alignas alignof and asm catch class concept consteval constexpr constinit const_cast co_await co_return
        co_yield decltype delete dynamic_cast explicit export friend mutable namespace new noexcept not nullptr operator
        or private protected public reinterpret_cast requires static_assert static_cast template this thread_local throw
        try typeid typename using virtual wchar_t xor""",
}


def check_name(old: str, new: str, language: str, is_member: bool) -> None:
    """Raises ValueError if the language does not allow the new name."""
    is_script = language in SCRIPTS
    plain = new.replace("$", "_") if is_script or language == "java" else new
    if not (plain.removeprefix("#") if is_script and old[0] == "#" else plain).isidentifier():
        raise ValueError(render("references.not-a-name", new=repr(new[:80])))
    if old[0] == "#" != new[0]:
        raise ValueError(render("references.private", new=new))
    if language == "python":
        is_keyword = keyword.iskeyword(new)
    elif is_script and is_member:  # `map.delete(key)` is fine
        is_keyword = new == "constructor"
    else:
        is_keyword = new in (_COMMON + _KEYWORDS["javascript" if is_script else language]).split()
    if is_keyword:
        raise ValueError(render("references.keyword", new=new))
    if new == old:
        raise ValueError(render("references.same-name", new=new))


def collision(
    certain: Collection[Occurrence], old: Occurrences, new: Occurrences, target: Occurrence, language: str
) -> Occurrence | None:
    """An occurrence of the new name that would hide a renamed one, or be hidden by it. Inheritance is not its job."""
    for place in sorted(certain):
        if place.is_member and (members := new.members_of(place)):
            return members[0]
        is_bare = (place.role == "use" or place.binds) and not (target.is_member and place.shorthand)
        if is_bare and (found := _collision_in_file(place, old, new)):
            return found
        if place.is_export and (exports := [each for each in new.in_file.get(place.path, ()) if each.is_export]):
            return exports[0]
    if target.binds and target.scope == FILE_SCOPE and language in ("go", "java", "c", "cpp"):
        directory = target.path.rpartition("/")[0]
        for each in new.all:
            is_linked = language in ("c", "cpp") and "static" not in (each.kind, target.kind)
            in_package = language in ("go", "java") and each.path.rpartition("/")[0] == directory
            if each.binds and each.scope == FILE_SCOPE and (is_linked or in_package):
                return each
    return None


def _collision_in_file(place: Occurrence, old: Occurrences, new: Occurrences) -> Occurrence | None:
    own = [place] if place.binds else old.bindings(place.path, place.start)
    if not own and (place.is_export or old.members_of(place)):
        return None
    start, end = own[0].scope if own else FILE_SCOPE
    if (visible := new.bindings(place.path, place.start)) and visible[0].scope[0] >= start:
        return visible[0]
    # A use of the new name that now means something further out, such as a built-in.
    for each in new.in_file.get(place.path, ()) if place.binds else ():
        if each.role == "use" and start <= each.start < end:
            meant = new.bindings(each.path, each.start)
            if not meant or meant[0].scope[0] < start:
                return each
    return None


def inherited_collision(
    certain: Iterable[Occurrence], known: Iterable[Occurrence], new: Occurrences
) -> Occurrence | None:
    """A member with the new name in a base or a subclass, going by the names of the classes that `known` lie in."""
    bases: dict[str, set[str]] = {}
    for each in known:
        bases.setdefault(each.owner, set()).update(each.bases)

    def ancestors(name: str) -> list[str]:
        found = [name]
        for each in found:  # the list grows during the loop
            found += bases.get(each, set()).difference(found)
        return found[1:]

    owners = {each.owner: each for each in certain if each.is_member and each.owner}
    for member in new.members:
        for owner, place in owners.items():
            if same_class(member, place) or member.owner in ancestors(owner) or owner in ancestors(member.owner):
                return member
    return None


def spelling(place: Occurrence, target: Occurrence, old: str, new: str) -> str:
    if not keeps_old_name(place, target):
        return new
    return f"{new}: {old}" if target.is_member else f"{old}: {new}"


def renamed(text: str, places: Iterable[Occurrence], target: Occurrence, old: str, new: str) -> str:
    parts: list[str] = []
    end = 0
    for place in sorted(places):
        parts += text[end : place.start], spelling(place, target, old, new)
        end = place.start + len(old)
    return "".join(parts) + text[end:]
