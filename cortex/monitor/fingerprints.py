"""Hash outputs and errors so that two runs match even if times, addresses, temporary paths or line numbers differ.

The fabric stores an error's fingerprint with its fix. A change to these patterns makes it forget the fixes of the
errors whose fingerprints change.
"""

import re
from functools import cache
from hashlib import blake2b
from itertools import pairwise

_ENDS = 16_000  # characters at each end that are read closely

# What differs between two runs of the same thing.
# No pattern may look further than a few hundred characters from where it starts: that keeps the time linear.
_NOISE = r"""
    (?:/private)?/(?:var/)?(?:tmp|folders)/[^\s'"():,]{1,300}
  | \b(?:
        0x[0-9a-fA-F]{4,}
      | \d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?)?
      | \d\d?:\d\d:\d\d(?:[.,]\d+)?
      | [0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}
      | \d{10,}(?:\.\d+)?
      | (?:\d{1,4}m[ ]?)?\d{1,9}(?:[.,]\d{1,9})?[ ]?(?:[nuµm]?s|secs?|seconds?|minutes?|min)\b
      | (?i:lines?|pid|process|thread|port|seed|duration_ms|goroutine)[ :=\#]{1,3}\d+(?:\.\d+)?
      | tmp[a-z0-9_]{8}\b
    )
  | (?<=[A-Za-z\]])(?<!\berror)(?::\d+){1,2}\b
  | (?<=\w)@[0-9a-f]{6,8}\b | \+0x[0-9a-f]+\b
  | (?<=127\.0\.0\.1):\d+
  | (?<=\w)\(\d+,\d+\)(?=:)
  | (?<=')[ ]\(\d+\)(?=[ ]panicked)
  | ^[ ]{0,12}>?[ ]{0,6}\d+(?:(?=[ ]{0,3}\||\t)|:\d+(?=[ ]+(?:error|warning)))
"""
# A line that states an error.
_ERROR = r"""^[ \t]{0,16}(?:
      (?:[\w.]{0,100}(?:Error|Exception|NotReady|NotExist|Configured|Interrupt))(?:[ ]\[\w+\])?(?::|$)
    | (?:[\w./-]{1,200}(?::\d+){0,2}:[ ])?(?:fatal[ ])?(?i:error|fatal|panic)(?:\[\w+\]|[ ]TS\d+)?:
    | E[ ]{2,}\S | FAIL(?:ED)?\b | \[?ERROR\b | Failures?[:/] | npm[ ](?:ERR!|error) | make(?:\[\d+\])?:[ ]\*\*\*
    | thread[ ]'.{0,200}panicked | Segmentation[ ]fault | Traceback[ ]\(most
    | [\w./-]{1,100}:[ ](?:.{0,200}:[ ])?(?:command[ ]not[ ]found|No[ ]such[ ]file|Permission[ ]denied|cannot[ ])
)"""
# A line that tells one failed assertion from another.
_DETAIL = r"^[ \t]{0,16}(?:[-+][ ]|Expected|Received|expected|actual|left:|right:|\w{1,100}_test\.go:|assertion)"


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.MULTILINE | re.VERBOSE)


def digest(*parts: str) -> str:
    return blake2b("\0".join(parts).encode("utf-8", "replace"), digest_size=6).hexdigest()


def ends(text: str) -> str:
    """The text without its middle, if it is long."""
    return text if len(text) <= 2 * _ENDS else f"{text[:_ENDS]}\n{text[-_ENDS:]}"


def of_output(text: str) -> str:
    """An output's fingerprint; empty for none. Of a long one only the ends are normalised; the rest loses digits."""
    if len(text) <= 2 * _ENDS:
        return digest(_normalized(text)) if text.strip() else ""
    head, tail = (part.split("\n") for part in (text[:_ENDS], text[-_ENDS:]))
    whole = text.encode("utf-8", "replace").translate(None, b"0123456789")
    # A fixed number of lines, since a longer time or number would move a cut made by length.
    return digest(_normalized("\n".join([*head[:40], *tail[-40:]])), blake2b(whole).hexdigest())


def _normalized(text: str) -> str:
    """Replace the noise with `#`, and shorten runs of whitespace and of separator characters."""
    return " ".join(re.sub(r"([=_-])\1{3,}", r"\1", _compiled(_NOISE).sub("#", text)).split())


def error_lines(text: str) -> list[str]:
    """The lines that state an error. That includes the last line of a traceback, whatever the exception's name."""
    lines, found = ends(text).split("\n"), []
    is_error, in_traceback = _compiled(_ERROR).match, False
    for line in lines:
        if line.startswith("Traceback (most"):
            in_traceback = True
        elif (in_traceback and line[:1].strip()) or is_error(line):
            in_traceback = False
            found.append(line.strip()[:300])
    return found


def of_error(text: str, errors: list[str]) -> str:
    """The fingerprint of these error lines, with the assertion details and the last underlined source line."""
    lines = ends(text).split("\n")
    details = [line[:300] for line in lines if _compiled(_DETAIL).match(line)]
    details += [line[:300] for line, below in pairwise(lines) if below.strip() and not below.strip(" ^~")][-1:]
    return digest(_normalized("\n".join([*errors, *details])))


def words_of(text: str) -> set[str]:
    """The distinct words of three letters or more, in lower case."""
    return set(re.findall(r"[^\W_]{3,40}", text.lower()))
