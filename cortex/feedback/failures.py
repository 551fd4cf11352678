"""Read an event's output for why it failed: a refusal, a service that is down, or a command that cannot start.

The gate knows its own refusals. Those of a harness, and all those in a file of events, show only in the text.
"""

import re
from collections.abc import Callable

from msgspec.structs import replace

from cortex.feedback.details import Details
from cortex.monitor.events import Event
from cortex.util.terminal import storable

_ENDS = 4000  # characters that are read at each end of an output
_MOST_LINES = 5

# A pattern is compiled only if the text has one of its words, since a hook pays for that each time.
_REFUSAL_WORDS = (
    *("refus", "denied", "denial", "approv", "reject", "declin", "block", "cancel", "permi", "sandbox", "allow"),
    *("want to", "read-only", "erofs", "eperm", "cortex asks", "prevent", "forbid", "interrupted by", "aborted by"),
)
_REFUSAL = r"""(?imx)
    ^\W*Denied\b | \bwas[ ]refused[ ]by[ ](?!(?:the[ ])?(?:server|peer|remote|host)) | \bRefused,[ ]and[ ]caught
  | \b(?:needs|requires?|required|without)[ ](?:\w+[ ])?approval | \bapproval[ ](?:is[ ])?(?:required|policy|denied)
  | \bCortex[ ]asks[ ]about | \bcortex[ ]allow[ ]\w
  | \b(?:refused|denied|rejected|declined|blocked|cancell?ed|forbidden|prevented|disallowed|not[ ]allowed)[ ]
        (?:by|due[ ]to|in)[ ](?:[\w'-]+[ ]){0,3}(?:user|polic|hook|rule|sandbox|permission|admin|cortex|classifier)
  | \b(?:interrupted|aborted)[ ]by[ ](?:the[ ])?user\b
  | \buser[ ](?:has[ ])?(?:refused|denied|rejected|declined|cancell?ed|did[ ]not[ ]a[lp]|does(?:n't|[ ]not)[ ]want)
  | \b(?:tool[ ](?:use|call|execution)|command|exec|patch|operation)[ ](?:was[ ]|is[ ]|has[ ]been[ ])?
        (?:denied|rejected|declined|blocked|not[ ]allowed)
  | \bpermission[ ](?:to|for)[ ].{0,2000}\bdenied | \brequested[ ]permissions?[ ]to
  | \bcould[ ]not[ ]request[ ]permission | \brule[ ]which[ ]prevents | \bhook\b.{0,40}\b(?:blocked|denied|blocking)
  | \bsandbox(?:ed|ing)?\b[^/.\n].{0,40}
        \b(?:refus|den[iy]|block|violation|hides|closes|restrict|reaches[ ]only|allows[ ]no)
  | \bsandbox\(denied | \bblocked-by-allowlist
  | ^\W*(?:\w*error:[ ])?(?:\[Errno[ ]13\][ ])?permission[ ]denied\W*$
  | \boperation[ ]not[ ]permitted | \bread-only[ ]file[ ]system | \bEROFS\b | \bEPERM\b
"""
_DOWN_WORDS = ("connect", "running")
_DOWN = (
    r"(?i)connection ?refused|ECONNREFUSED|(?:could ?n[o']t|can ?n?[o']t|failed to|unable to) (?:connect|establish)"
    r"|connection to server .* failed|is the .{0,20}(?:server|daemon) running"
)
_LOOPBACK = ("127.0.0.1", "::1", "0.0.0.0")
_MISSING = (
    r"(?im)command not found|: not found$|^\S*python[\d.]*: (?:No module named|can't open file)|Missing script"
    r"|No rule to make target '[^']*'\.|no makefile found|no such (?:sub)?command|Command \"[^\"]+\" not found"
    r"|Failed to spawn|^(?:ba)?sh: .*(?:No such file|cannot open)|does not contain recipe"
    r"|could not determine executable"
)


def explained(details: Details, event: Event, root: str, mask: Callable[[str], str]) -> Details:
    """The details, with what the event's output adds to them."""
    output = event.output or ""
    text = output if len(output) <= 2 * _ENDS else f"{output[:_ENDS]}\n{output[-_ENDS:]}"
    if details.refused or is_refusal(text) or (event.exit_code != 126 and _is_kept_out(text, root)):
        return replace(details, refused=True)
    if event.exit_code == 0:
        return details
    if service := _service(text, event):
        return replace(details, service=storable(mask(service)))
    is_missing = event.exit_code in (126, 127) or (event.exit_code and len(text) < 1000 and re.search(_MISSING, text))
    return replace(details, cannot_start=True) if is_missing else details


def is_refusal(text: str) -> bool:
    """Whether a text is in the words with which Cortex, a harness or a sandbox refuses something."""
    return _has_any(text, _REFUSAL_WORDS) and bool(re.search(_REFUSAL, text))


def _is_kept_out(text: str, root: str) -> bool:
    """Whether permission was denied outside the project. Inside, it is an ordinary error that `chmod` may fix."""
    if not _has_any(text, ("permission denied", "eacces")):
        return False
    from cortex.effects import error_output

    found = error_output.complaints(text.replace(f"{root}/", "./"), with_missing=False)
    return any(name.startswith(("/", "~", "../")) for one in found if one.is_refusal for name in one.names)


def _service(text: str, event: Event) -> str:
    """The service that could not be reached: `host:port`, a socket's path or `docker`. Empty if none is named."""
    command = (event.command or "")[:_ENDS]
    lines = [line for line in text.splitlines() if re.search(_DOWN, line)] if _has_any(text, _DOWN_WORDS) else []
    if not (lines or (event.exit_code == 7 and "curl " in command)):  # `curl -s` says it only by its exit code
        return ""
    stated = "\n".join(lines[-_MOST_LINES:])
    if "docker daemon" in stated.lower():
        return "docker"
    if socket := re.search(r"/[\w./-]+(?:\.sock(?:et)?|\.s\.PGSQL\.\d+)\b", stated):
        return socket[0]
    if found := addresses(stated) or addresses(command):
        return found[0]
    if port := re.search(r"(?i)\bport[ =:]+(\d{2,5})\b", stated):
        return f"localhost:{port[1]}"
    return ""


def addresses(text: str) -> list[str]:
    """Each `host:port` that a text names, with one name for all loopback addresses."""
    from cortex.effects import error_output

    named = error_output.failed_destinations("", text)
    return [f"{'localhost' if host in _LOOPBACK else host.lower()}:{port}" for host, port in named if port]


def _has_any(text: str, words: tuple[str, ...]) -> bool:
    return any(map(text.lower().__contains__, words))
