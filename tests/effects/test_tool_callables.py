"""Python callables as outside tools."""

import dataclasses
import threading
from pathlib import Path

import pytest

from cortex import CortexError, Session
from support import cortex, value


@dataclasses.dataclass
class Ticket:
    number: int
    labels: list


def find_ticket(number: int, *, labels: tuple = ()) -> Ticket:
    """Look up a ticket in the tracker."""
    if number < 0:
        raise ValueError("no such ticket")
    return Ticket(number, list(labels))


async def double(n):
    return n * 2


def test_callables_take_and_return_plain_data(root):
    with Session(root, tools={"find_ticket": find_ticket, "double": double}) as session:
        assert value(session, "tools.find_ticket(7, labels=['a'])") == {"number": 7, "labels": ["a"]}
        assert value(session, "tools.double(4), await tools.double(n=5)") == [8, 10]
        assert value(session, "[t['name'] for t in tools.search('tickets')]") == ["find_ticket"]
        assert value(session, "tools.describe('find_ticket')")["parameters"]["required"] == ["number"]
        caught = "try:\n    tools.find_ticket(-1)\nexcept ValueError as error:\n    return str(error)"
        assert value(session, caught) == "no such ticket"
        assert "missing a required argument" in session.run("tools.find_ticket()").error
        assert "plain data, not a object" in session.run("tools.double(object())").error
        turn = session.run("tools.double(21)").turn
    assert 'double({"n": 21})' in cortex(root, "show", str(turn)).stdout


def test_a_custom_exception_keeps_its_name_and_message(root):
    class QuotaError(Exception):
        pass

    def fail():
        raise QuotaError("over the quota")

    with Session(root, tools={"fail": fail, "leave": lambda: exit(3)}) as session:
        result = session.run("tools.fail()")
        assert result.status == "error" and "QuotaError" in result.error and "over the quota" in result.error
        assert session.run("tools.leave()").status == "error"
        assert value(session, "1") == 1


def test_a_destructive_callable_needs_approval(root):
    called = []

    def drop():
        called.append(True)

    drop.destructive = True
    with Session(root, tools={"drop": drop}) as session:
        assert session.run("tools.drop()").status == "denied" and not called


def test_calls_overlap_and_one_that_hangs_does_not_block_the_turns_timeout(root):
    barrier, never = threading.Barrier(3), threading.Event()
    with Session(root, tools={"meet": lambda: barrier.wait(30), "hang": lambda: never.wait()}) as session:
        program = "from concurrent.futures import ThreadPoolExecutor as P\n"
        assert value(session, program + "sorted(P(3).map(lambda _: tools.meet(), range(3)))") == [0, 1, 2]
        assert session.run("tools.hang()", timeout=0.3).status == "timeout"
    never.set()


@pytest.mark.parametrize("tools", [[len], {"x": 1}, {"search": len}])
def test_bad_tools_are_refused_at_once(root, tools):
    with pytest.raises(CortexError, match="tools"):
        Session(root, tools=tools)


@pytest.mark.parametrize(
    ("error", "shown"),
    [
        (KeyError(), "KeyError"),
        (FileNotFoundError(2, "No such file", Path("a.txt")), "No such file: 'a.txt'"),
        (OSError(5, ValueError("bad block"), range(3)), "bad block: 'range(0, 3)'"),
        (OSError(Path("a.txt"), "is odd"), "is odd"),
        (type("Mute", (Exception,), {"__str__": lambda _: 1 / 0})(), "RuntimeError: Mute"),
    ],
)
def test_an_exception_reaches_the_program_whatever_it_holds(root, error, shown):
    def fail():
        raise error

    with Session(root, tools={"fail": fail}) as session:
        assert shown in session.run("tools.fail()", timeout=10).error
