"""A conversation's sessions: one for each directory in which it has worked.

They share one `state`. Jobs, history and remembered approvals belong to a directory, and are there again on return.
"""

import dataclasses
import os
from collections.abc import Callable
from functools import partial

from cortex.config.checkouts import counterpart, origin_of
from cortex.config.paths import is_no_project
from cortex.gate.approvals import Approve
from cortex.policy.checkout_engines import NoProjectEngine, WorktreeEngine
from cortex.policy.engine import PolicyEngine
from cortex.result import Result
from cortex.session.runner import SessionRunner
from cortex.session.services import TurnRequest
from cortex.types import CortexError
from cortex_prompts import abbreviate_list, render

_MOST_IDLE = 2  # besides the first session


def engine_for(root: str, is_named: bool) -> Callable[..., PolicyEngine]:
    """The kind of policy for a server's workspace. `is_named` says that the user chose it, with `-C`."""
    return NoProjectEngine if not is_named and is_no_project(root) else PolicyEngine


def as_allowed(request: TurnRequest, root: str, is_named: bool) -> TurnRequest:
    """The request, made read-only if the server has only happened to start in a directory that is no project."""
    if is_named or not is_no_project(root):
        return request
    return request._replace(read_only=True, read_only_reason=render("workspaces.no_project", root=root))


class Workspaces:
    """Not safe for two turns at a time."""

    def __init__(self, root: str, is_named: bool, session_id: str | None, approve: Approve | None = None) -> None:
        """`root` is where the server started."""
        self.root, self.is_named = root, is_named
        self._session_id, self._approve = session_id, approve
        self._sessions: dict[str, SessionRunner] = {}  # the least recently used first
        self._first: SessionRunner | None = None  # it holds `state`
        self._origins = [root if is_named else origin_of(root)]  # of each repository, the checkout whose policy holds
        self._borrowed: dict[str, str] = {}  # the origin of each open session that is not at one
        self._last_root = ""
        self.current: SessionRunner | None = None

    @property
    def running_jobs(self) -> list[str]:
        return [name for session in self._sessions.values() for name in session.running_jobs]

    def is_read_only(self, root: str) -> bool:
        return not self.is_named and is_no_project(root)

    async def run(self, request: TurnRequest, root: str = "", notice: str = "") -> Result:
        """Run a turn in `root`, or else where the server started. `notice` is a line to add to the result."""
        root = root or self.root
        session = self.open(root)
        request = as_allowed(request, root, self.is_named)
        result = await session.arun(request)
        notices = [self._move_notice(root), notice]
        if (refusal := request.read_only_reason) and refusal not in result.text:
            is_news = root != self._last_root or render("server.read_only_hint") in result.text
            notices.append(refusal if is_news else "")
        self._last_root = root
        lines = [result.text.removesuffix("\n"), *filter(None, notices)]
        return dataclasses.replace(result, text="\n\n".join(lines)) if lines[1:] else result

    def open(self, root: str) -> SessionRunner:
        if (session := self._sessions.get(root)) and session.was_replaced:
            self._close(root)
            raise CortexError(render("project.replaced", root=root))
        if root in self._borrowed and not os.path.isdir(self._borrowed[root]):
            self._close(root)
        self._sessions[root] = self.current = session = self._sessions.pop(root, None) or self._start(root)
        self._first = self._first or session
        session.services.state = self._first.services.state
        others = [path for path, held in self._sessions.items() if held not in (self._first, session)]
        idle = [path for path in others if not self._sessions[path].running_jobs]
        for path in {*idle[:-_MOST_IDLE], *(path for path in idle if not os.path.isdir(path))}:
            self._close(path)
        return session

    def close(self) -> None:
        for session in self._sessions.values():
            session.close()

    def _start(self, root: str) -> SessionRunner:
        origin = self._origin(root)
        open_engine = engine_for(root, self.is_named) if origin == root else partial(WorktreeEngine, origin)
        session_id = self._first.id if self._first else self._session_id
        try:
            session = SessionRunner(root, session_id, self._approve, open_engine=open_engine)
        except CortexError as error:
            raise CortexError(render("server.cannot-start", cause=error)) from None
        if origin != root:
            self._borrowed[root] = origin
        return session

    def _origin(self, root: str) -> str:
        for origin in self._origins:
            if os.path.isdir(origin) and counterpart(origin, root) == root:
                return origin
        self._origins.append(origin_of(root))
        return self._origins[-1]

    def _close(self, root: str) -> None:
        session = self._sessions.pop(root)
        self._borrowed.pop(root, None)
        self._first = None if session is self._first else self._first
        session.close()

    def _move_notice(self, root: str) -> str:
        before = self._last_root or self.root
        if root == before or (not self._last_root and self.is_read_only(before)):
            return ""
        notice = render("workspaces.moved", root=root, before=before)
        if (left := self._sessions.get(before)) and (jobs := left.running_jobs):
            notice += " " + render("workspaces.jobs_stay", names=abbreviate_list(jobs, 5))
        return notice
