"""The processes of a project's own reflexes, replaced when their files change. Imported only where there are some."""

from cortex.config.settings import Settings
from cortex.config.trust.files import Files
from cortex.config.zones import Zones
from cortex.reflexes.project.launch import is_confined
from cortex.reflexes.project.reflex_set import Panel
from cortex.sandbox.supervisor import Supervisor


class Residents:
    def __init__(self, supervisor: Supervisor | None) -> None:
        self._supervisor = supervisor or Supervisor()
        self._is_ours = supervisor is None
        self._made_from: object = None
        self._panel: Panel | None = None

    def panel(self, files: Files, place: str, trusted: dict[str, str], zones: Zones, settings: Settings) -> Panel:
        made_from = (files, place, trusted, zones, settings.confinement)
        if self._panel is None or made_from != self._made_from:
            self.dismiss()
            self._panel = Panel(files, place, trusted, zones, is_confined(settings), self._supervisor)
            self._made_from = made_from
        return self._panel

    def dismiss(self) -> None:
        if self._panel:
            self._panel.close()
        self._panel = None

    def close(self) -> None:
        self.dismiss()
        if self._is_ours:
            self._supervisor.close()
