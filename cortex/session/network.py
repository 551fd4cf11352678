"""Joins the strict sandbox's proxy to a session's turns, settings and jobs. No other level imports this module."""

from cortex.config.hosts import Destination, canonical
from cortex.config.settings import Settings
from cortex.effects.http_requests import origin
from cortex.effects.jobs import Jobs
from cortex.effects.network.network import SandboxNetwork, Variables
from cortex.gate.connections import ConnectionGate
from cortex.gate.gate import Gate
from cortex.policy.engine import PolicyEngine
from cortex.sandbox.supervisor import Supervisor
from cortex.util.deadline import Deadline


class SessionNetwork:
    def __init__(self, supervisor: Supervisor, engine: PolicyEngine, jobs: Jobs) -> None:
        self._jobs = jobs
        self._gate = ConnectionGate(engine)
        self._network = SandboxNetwork(supervisor, self._gate, self._is_busy)
        self._deadline: Deadline | None = None  # of the newest turn
        self._commands_deadline: Deadline | None = None  # of the newest that has started a command

    def configure(self, settings: Settings) -> None:
        self._gate.configure(settings)
        self._network.settings_changed()

    def begin_turn(self, gate: Gate, deadline: Deadline) -> None:
        self._deadline = deadline
        self._gate.begin_turn(gate)

    def variables(self, env: Variables) -> Variables:
        """See `SandboxNetwork.variables`."""
        self._commands_deadline = self._deadline
        return self._network.variables(env)

    def take_problem(self, url: str, since: float) -> OSError | None:
        """See `ConnectionGate.take_problem`."""
        _, host, port = origin(url)
        try:
            destination = Destination(canonical(host or ""), port)
        except ValueError:
            return None
        self._network.settle()
        return self._gate.take_problem(destination, since)

    def after_turn(self) -> list[str]:
        """Forward the ports that jobs have opened, store the turn's connections, and return notes for its result."""
        self._network.settle()
        self._gate.flush()
        return [*self._gate.notes(), *self._network.notes()]

    def release(self) -> None:
        """Call it when no command runs. The next one gets a new proxy."""
        self._network.release()
        self._gate.flush()

    def close(self) -> None:
        self._network.close()
        self._gate.close()

    def _is_busy(self) -> bool:
        deadline = self._commands_deadline
        return bool(deadline and not deadline.is_over) or bool(self._jobs.running())
