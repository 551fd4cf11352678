"""The gate and the shell of a turn that may change nothing. No mode, setting or approval loosens them."""

from cortex.effects.shell import Shell
from cortex.gate import restrictions
from cortex.gate.gate import Gate
from cortex.sandbox.backends import Profile
from cortex.store.journal import Entry
from cortex.types import PASS, Operation, Verdict
from cortex_prompts import render


class ReadOnlyShell(Shell):
    def profile(self, unconfined: bool) -> Profile:
        if not self.backend.guarantees.writes:
            return self._read_only
        return self._read_only._replace(protected=(self._zones.root, *self._zones.git))


class ReadOnlyGate(Gate):
    """For a system on which the kernel does not confine commands."""

    confined = False

    def verdict(self, op: Operation) -> tuple[Verdict, Verdict]:
        verdict, judged = super().verdict(op)
        if verdict.action == "deny":
            return verdict, judged
        limit = restrictions.check_read_only(verdict.operation or op, self._engine.policy, self.confined)
        return (verdict, judged) if limit is PASS else (limit, limit)


class ConfinedReadOnlyGate(ReadOnlyGate):
    confined = True

    def record_exit(self, op: Operation, entry: Entry, output: str, exit_code: int | None) -> None:
        super().record_exit(op, entry, output, exit_code)
        if exit_code and not self._engine.policy.only_reads(op):
            self.notes[render("server.read_only_hint")] = None
