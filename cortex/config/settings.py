"""Every setting and its default. docs/CONFIGURATION.md gives the meaning of each.

The field names are public: they are the keys of `cortex.toml`, and they name the `CORTEX_*` variables.
"""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

MIB = 1 << 20

Mode = Literal["off", "observe", "enforce"]
Appetite = Literal["cautious", "balanced", "bold"]
Amount = Annotated[float, Meta(gt=0, le=1e9)]
Share = Annotated[float, Meta(gt=0, le=1)]

# The settings whose values have an order, from the loosest to the tightest.
SCALES: dict[str, tuple[object, ...]] = {
    "mode": get_args(Mode),
    "appetite": get_args(Appetite)[::-1],
    "confinement": ("off", "on"),
    "require_confinement": (False, True),
    "sandbox": ("standard", "strict"),
    "shell.network": (True, False),
    "shell.activate": (True, False),
}
# The lists in which a new entry can only make the policy stricter.
ONLY_TIGHTEN = ("reflexes.enable", "reflexes.ask", "reflexes.deny", "shell.hide")


class Limits(Struct, frozen=True):
    """The time and sizes that one turn may use. `timeout` is in seconds, and `*_mb` in MiB."""

    timeout: Amount = 60
    memory_mb: Amount = 1024
    command_memory_mb: Amount = 4096
    text_chars: Annotated[int, Meta(ge=500)] = 10_000
    listed: Annotated[int, Meta(gt=0)] = 100_000
    file_mb: Amount = 256
    program_mb: Amount = 1
    state_mb: Amount = 256
    output_mb: Amount = 64
    processes: Annotated[int, Meta(gt=0)] = 2048
    min_free_mb: Annotated[float, Meta(ge=0, le=1e9)] = 256


class Shell(Struct, frozen=True):
    """What a program's commands may reach."""

    network: bool = True
    writable: tuple[str, ...] = ()
    pass_env: tuple[str, ...] = ()
    activate: bool = True
    hide: tuple[str, ...] = ()
    allow_hosts: tuple[str, ...] = ()
    allow_sockets: tuple[str, ...] = ()


class Reflexes(Struct, frozen=True):
    """Which built-in rules are on, and the user's own command patterns."""

    enable: tuple[str, ...] = ()  # names of groups, or ids of single rules
    disable: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()  # this and the next two hold command patterns
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    scope: tuple[str, ...] = ()  # the globs that `scope-check` lets be written


class History(Struct, frozen=True):
    """How long, and how much, history is kept for undo."""

    keep_days: Amount = 30
    max_mb: Amount = 2048


class Monitor(Struct, frozen=True):
    """The detectors that watch a session for loops and progress, and the traces that they write."""

    stuck: bool = True
    progress: bool = True
    completion: bool = True
    context: bool = False
    threshold: Share = 0.85
    cooldown: Annotated[int, Meta(ge=0)] = 3
    evaluate_every: Annotated[int, Meta(gt=0)] = 1
    completion_threshold: Share = 0.9
    keep_recent: Annotated[int, Meta(ge=0)] = 6
    budget_ms: Amount = 25
    trace: bool = True
    dataset: bool = True
    folder: str = ""


class Fabric(Struct, frozen=True):
    """How learned responses fade, and whether what was learned is suggested."""

    half_life_days: Amount = 14
    hints: bool = True


class OAuth(Struct, frozen=True, omit_defaults=True):
    """How to log in to a server that does not register clients by itself."""

    clientId: str = ""
    clientSecret: str = ""
    scopes: tuple[str, ...] = ()
    callbackPort: Annotated[int, Meta(ge=0, le=65535)] = 0  # 0 for any free port


class Server(Struct, frozen=True, omit_defaults=True):
    """An entry of `mcpServers`. `servers.dialects` translates other clients' keys into these."""

    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    timeout: Amount = 50  # less than a turn, so that a program gets to see the error
    disabled: bool = False
    transport: Literal["", "http", "sse"] = ""  # of a `url`; if it is empty, streamable HTTP is tried first
    includeTools: tuple[str, ...] | None = None  # None for all
    excludeTools: tuple[str, ...] = ()
    oauth: OAuth = OAuth()
    envFile: str = ""  # more variables for a `command`; those in `env` win
    headersHelper: str = ""  # a shell command that prints more headers, as a JSON object

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("a server needs either a command or a url")


class Settings(Struct, frozen=True):
    """All the settings. Each nested struct is a table of `cortex.toml`."""

    mode: Mode = "enforce"
    appetite: Appetite = "balanced"
    confinement: Literal["on", "off"] = "on"
    require_confinement: bool = False
    limits: Limits = Limits()
    shell: Shell = Shell()
    reflexes: Reflexes = Reflexes()
    history: History = History()
    monitor: Monitor = Monitor()
    fabric: Fabric = Fabric()
    mcpServers: dict[str, Server] = {}
    sandbox: Literal["standard", "strict"] = "standard"
