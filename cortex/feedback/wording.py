"""Put a learned response into words, for the web page and `cortex fabric list`: when it applies, and what it does.

    Type  Features                    Stored by
    E     error (a hash)              `error_hints`
    I     service                     `error_hints`
    R     check                       `project_commands`
    R     decide (a hash), by         a saved agent's `decide` step
    R     those of a message          a program, with `message_features`
    P     before                      `project_commands`
    C     program                     `programs.save` and `recurring`
    C     agent, step, task (a hash)  a saved agent's `llm` step
    M     approved                    `approvals`

A hash is shown by its caption. A program may store any JSON data under any type, so each case checks its shapes.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from cortex.fabric import Fabric, Reflex, canonical_json, captions
from cortex.fabric.captions import Caption
from cortex.fabric.fabric import table_of
from cortex.fabric.import_export import redacted
from cortex.feedback import error_hints
from cortex.feedback.actions import Action
from cortex.feedback.details import is_commands
from cortex.feedback.traces import decoded
from cortex.store.database import Database
from cortex.store.observations import Observations

_LONGEST = 2000  # characters of one value
_SEARCHED = 20_000  # the monitor's newest records, for the error of a fix that has no caption
_HASH = r"[0-9a-f]{12}|[0-9a-f]{32,}"
_CHECKS = {
    "tests": "the tests are to be run",
    "typecheck": "the types are to be checked",
    "lint": "the code is to be linted",
    "build": "the project is to be built",
}
_OCCASIONS = {
    "R": "a route is chosen for",
    "I": "a service needs recovery, with",
    "E": "an error occurs with",
    "C": "a stored program is looked up for",
    "M": "something is to be archived, with",
    "P": "something is to be prepared for",
}
_SCRIPTS = {"en": "Latin", "zh": "Chinese", "ja": "Japanese", "ko": "Korean", "ru": "Cyrillic", "ar": "Arabic"}
_SCRIPTS |= {"he": "Hebrew", "el": "Greek", "hi": "Devanagari", "th": "Thai"}


class Code(NamedTuple):
    """Text that is quoted, as opposed to the sentence around it."""

    text: str


Phrase = list[str | Code]


class Wording(NamedTuple):
    when: Phrase
    response: Phrase


def as_text(phrase: Phrase) -> str:
    return "".join(piece if isinstance(piece, str) else f"`{piece.text}`" for piece in phrase)


def in_words(
    fabric: Fabric, reflexes: Sequence[Reflex], database: Database, mask: Callable[[str], str]
) -> list[Wording]:
    """One for each of `reflexes`, with secrets masked. Raises FabricError."""
    table = table_of(fabric)
    found = {one.id: captions.find(table, one.type, one.features) for one in reflexes}
    for id, description in table.rows("SELECT id, description FROM reflexes WHERE description != ''"):
        found[id] = {"description": description}
    errors = {one.id: str(one.features.get("error")) for one in reflexes if one.type == "E" and not found[one.id]}
    recovered = _recovered(database, {error for error in errors.values() if _is_hash(error)})
    found |= {id: recovered.get(error, {}) for id, error in errors.items()}
    return [
        _wording(one.type, *(redacted(value, mask) for value in (one.features, one.response, found[one.id])))
        for one in reflexes
    ]


def _recovered(database: Database, errors: set[str]) -> dict[str, Caption]:
    """The captions of these fingerprints, as far as the monitor still has the failures."""
    found = {}
    for _, record in decoded(Observations(database).newest(_SEARCHED) if errors else ()):
        if record.seen.failed and (error := error_hints.error_of(Action(record.seen, record.details))) in errors:
            found[error] = error_hints.caption_of(record.seen)
    return found


def _wording(kind: str, features: dict[str, Any], response: Any, caption: Caption) -> Wording:
    does: Phrase = ["Run ", *_listed(response, ", then ")] if is_commands(response) else _answer(response)
    match kind, features:
        case "E", {"error": str(error), **rest} if not rest:
            return Wording(_failure(error, caption), does)
        case "I", {"service": str(service), **rest} if not rest:
            return Wording(["When the service ", _code(service), " cannot be reached"], does)
        case "R", {"check": str(check), **rest} if not rest and check in _CHECKS:
            return Wording([f"When {_CHECKS[check]}"], does)
        case "P", {"before": "first check", **rest} if not rest:
            return Wording(["When a session starts, before its first test, build or other check"], does)
        case "M", {"approved": str(command), **rest} if not rest:
            proposal: Phrase = ["Propose adding ", _code(response), " to ", Code("reflexes.allow")]
            return Wording(["When you are asked to approve ", _code(command)], [*proposal, " if you always say yes"])
        case "C", {"program": str(name), **rest} if not rest:
            return Wording(_program(name, caption.get("description", "")), ["Run the program ", _code(response)])
        case "C", {"agent": str(agent), "step": str(step), "task": str(), **rest} if not rest:
            when: Phrase = ["When the step ", _code(step), " of the agent ", _code(agent), " is given "]
            if "prompt" in caption:
                return Wording([*when, "the prompt ", _code(caption["prompt"])], _replay(response))
            return Wording([*when, "the same prompt as before, whose text was not kept"], _replay(response))
        case "R", {"decide": str(), "by": str(by), **rest} if not rest:
            return Wording(_question(by, caption, response), _decision(response))
        case _, {"lang": str(), "has_code": bool(), "is_question": bool(), "length": str(), "source": _, **rest}:
            return Wording([*_message(features), *([", with ", *_pairs(rest)] if rest else [])], _answer(response))
    situation = _pairs(features) or ["any situation"]
    return Wording([f"When {_OCCASIONS.get(kind, 'the situation is')} ", *situation], _answer(response))


def _failure(error: str, caption: Caption) -> Phrase:
    if not _is_hash(error):
        return ["When a command fails with ", _code(error)]
    if not caption:
        return ["When a command fails with the error that this fixed before, whose text was not kept"]
    phrase: Phrase = ["When ", _code(caption["command"]) if "command" in caption else "a program", " fails"]
    if "failing" in caption:
        phrase += [" in ", _code(caption["failing"])]
    if "error" in caption:
        phrase += [" with ", _code(caption["error"])]
    return phrase if caption.keys() & {"failing", "error"} else [*phrase, " with the same output, which names no error"]


def _program(name: str, description: str) -> Phrase:
    if re.fullmatch(r"auto-[0-9a-f]{6}", name) and description:
        return ["When this work comes up again: ", _code(description), " (saved as ", _code(name), ")"]
    return ["When the saved program ", _code(name), " is called", *([f": {description}"] if description else [])]


def _replay(response: Any) -> Phrase:
    if not (isinstance(response, list) and all(isinstance(one, dict) and "code" in one for one in response)):
        return _answer(response)
    return ["Without asking the model, run ", *_listed((one["code"] for one in response), ", then ")]


def _question(by: str, caption: Caption, response: Any) -> Phrase:
    start: Phrase = ["When ", _code(by), " is asked "]
    if caption.keys() >= {"questions", "state"}:
        return [*start, _code(caption["questions"]), " about ", _code(caption["state"])]
    names = _listed(response, ", ") if isinstance(response, dict) and response else ["something"]
    return [*start, "to decide ", *names, " about the same input as before, whose text was not kept"]


def _decision(response: Any) -> Phrase:
    if not (isinstance(response, dict) and response):
        return _answer(response)
    phrase: Phrase = []
    for name, answer in response.items():
        phrase += ["; " if phrase else "Answer ", _code(name), " with "]
        match answer:
            case {"type": "noul", "noul": float(chance) | int(chance)}:
                phrase.append(f"{'yes' if chance >= 0.5 else 'no'} ({max(chance, 1 - chance):.0%} likely)")
            case {"type": "choice", "choice": choice}:
                phrase.append(_code(choice))
            case {"type": "score", "score": float(score) | int(score)}:
                phrase.append(f"the score {score:.3g}")
            case _:
                phrase.append(_code(answer))
    return phrase


def _message(features: dict[str, Any]) -> Phrase:
    what = f"{features['length']} {'question' if features['is_question'] else 'message'}"
    script = f" in {_SCRIPTS[features['lang']]} script" if features["lang"] in _SCRIPTS else ""
    code = "with" if features["has_code"] else "without"
    return [f"When a {what}{script}, {code} code, comes from ", _code(features["source"])]


def _answer(response: Any) -> Phrase:
    return ["Answer with ", *(_pairs(response) if isinstance(response, dict) and response else [_code(response)])]


def _pairs(values: dict[str, Any]) -> Phrase:
    shown = (
        f"{name}: (a fingerprint, {value[:8]}…)" if _is_hash(value) else f"{name}: {_plain(value)}"
        for name, value in values.items()
    )
    return _listed(shown, ", ")


def _listed(values: Iterable[Any], separator: str) -> Phrase:
    return [piece for value in values for piece in (separator, _code(value))][1:]


def _code(value: Any) -> Code:
    text = _plain(value).strip("\n")
    return Code(text if len(text) <= _LONGEST else f"{text[:_LONGEST]}… ({len(text) - _LONGEST:,} more characters)")


def _plain(value: Any) -> str:
    return value if isinstance(value, str) and value else canonical_json.dump(value)


def _is_hash(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(_HASH, value))
