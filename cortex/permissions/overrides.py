"""Tighten a session's settings for a harness whose sandbox lists hosts, which only the strict level can do too."""

from msgspec.structs import replace

from cortex.config.settings import Settings
from cortex.permissions.model import HostSandbox
from cortex.policy.engine import SessionOverrides
from cortex.sandbox import backends
from cortex_prompts import render


class HarnessOverrides:
    """A `SessionOverrides`, on top of the session's own."""

    def __init__(self, own: SessionOverrides | None) -> None:
        self._own = own
        self.sandbox: HostSandbox | None = None
        self.notices: list[str] = []

    def applied(self, settings: Settings) -> Settings:
        settings = self._own.applied(settings) if self._own else settings
        self.notices = []
        if not (sandbox := self.sandbox):
            return settings
        shell = replace(settings.shell, hide=(*settings.shell.hide, *sandbox.hidden))
        if settings.sandbox == "strict":  # the user's own list of hosts stays as it is
            return replace(settings, shell=shell)
        if why := backends.why_not_strict(settings, backends.select(settings)):
            self.notices = [render("permissions.not_strict", setting=sandbox.setting, why=why)]
            return replace(settings, shell=shell)
        self.notices = [render("permissions.strict", setting=sandbox.setting)]
        return replace(
            settings, sandbox="strict", shell=replace(shell, allow_hosts=(*shell.allow_hosts, *sandbox.hosts))
        )

    def hide(self, text: str) -> str:
        return self._own.hide(text) if self._own else text
