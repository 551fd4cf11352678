"""The processes of a project's own reflexes, replaced when their files change. Imported only where there are some."""

from cortex.config.settings import Settings
from cortex.config.trust.files import Files
from cortex.config.zones import Zones
from cortex.reflexes.project.reflex_set import ReflexSet
from cortex.sandbox import backends
from cortex.sandbox.supervisor import Supervisor


class ReflexProcesses:
    def __init__(self, supervisor: Supervisor | None) -> None:
        self._supervisor = supervisor or Supervisor()
        self._is_ours = supervisor is None
        self._made_from: object = None
        self._reflex_set: ReflexSet | None = None

    def reflex_set(
        self, files: Files, place: str, trusted: dict[str, str], zones: Zones, settings: Settings
    ) -> ReflexSet:
        made_from = (files, place, trusted, zones, settings.confinement)
        if self._reflex_set is None or made_from != self._made_from:
            self.dismiss()
            self._reflex_set = ReflexSet(files, place, trusted, zones, backends.select(settings), self._supervisor)
            self._made_from = made_from
        return self._reflex_set

    def dismiss(self) -> None:
        if self._reflex_set:
            self._reflex_set.close()
        self._reflex_set = None

    def close(self) -> None:
        self.dismiss()
        if self._is_ours:
            self._supervisor.close()
