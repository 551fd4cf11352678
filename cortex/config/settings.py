"""Every setting and its default."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

MIB = 1 << 20

Mode = Literal["off", "observe", "enforce"]
Appetite = Literal["cautious", "balanced", "bold"]
Amount = Annotated[float, Meta(gt=0, le=1e9)]
Share = Annotated[float, Meta(gt=0, le=1)]

# From the loosest value to the tightest.
SCALES: dict[str, tuple[object, ...]] = {
    "mode": get_args(Mode),
    "appetite": get_args(Appetite)[::-1],
    "confinement": ("off", "on"),
    "require_confinement": (False, True),
    "shell.network": (True, False),
}
ONLY_TIGHTEN = ("reflexes.enable", "reflexes.ask", "reflexes.deny")


class Limits(Struct, frozen=True):
    timeout: Amount = 60
    memory_mb: Amount = 1024
    command_memory_mb: Amount = 4096
    text_chars: Annotated[int, Meta(ge=500)] = 10_000
    listed: Annotated[int, Meta(gt=0)] = 100_000
    file_mb: Amount = 256
    program_mb: Amount = 1
    state_mb: Amount = 256
    output_mb: Amount = 64


class Shell(Struct, frozen=True):
    network: bool = True
    writable: tuple[str, ...] = ()
    pass_env: tuple[str, ...] = ()


class Reflexes(Struct, frozen=True):
    enable: tuple[str, ...] = ()  # opt-in reflexes
    disable: tuple[str, ...] = ()  # built-in reflexes or single rules
    allow: tuple[str, ...] = ()  # command patterns
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    scope: tuple[str, ...] = ()  # the globs that `scope-check` lets be written


class History(Struct, frozen=True):
    keep_days: Amount = 30
    max_mb: Amount = 2048


class Monitor(Struct, frozen=True):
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
    half_life_days: Amount = 14
    hints: bool = True


class Server(Struct, frozen=True, omit_defaults=True):
    """An entry of `mcpServers`. Keys that only other clients know are ignored."""

    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    timeout: Amount = 50  # less than a turn, so that a program gets to see the error
    disabled: bool = False

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("a server needs either a command or a url")


class Settings(Struct, frozen=True):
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
