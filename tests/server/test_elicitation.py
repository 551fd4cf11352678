import asyncio
import re
import sys

import pytest
from mcp_types import INTERNAL_ERROR, ElicitResult, ErrorData

from entry_points import ASK_SETTINGS
from support import cortex, make_files

pytestmark = pytest.mark.anyio
both_generations = pytest.mark.parametrize("mode", ["legacy", "auto"])

TWICE = {"code": "fs.append('runs', 'x'); sh('touch one'); sh('touch two')"}
ONCE = ElicitResult(action="accept", content={})
IMPATIENT = [
    sys.executable,
    "-Ic",
    "import cortex.__main__, cortex.server.turns as turns; turns.PATIENCE = 0; cortex.__main__.main()",
]


@pytest.fixture(autouse=True)
def asking(root):
    make_files(root, ASK_SETTINGS)


class Person:
    def __init__(self, *answers):
        self.answers = list(answers)
        self.forms = []

    async def __call__(self, context, form):
        self.forms.append(form)
        return self.answers.pop(0)


async def park(client, arguments=TWICE):
    return await client.session.call_tool("code_mode", arguments, allow_input_required=True)


async def resume(client, parked, answer=ONCE):
    answers = dict.fromkeys(parked.input_requests, answer) if answer else None
    return await client.session.call_tool(
        "code_mode", TWICE, input_responses=answers, request_state=parked.request_state, allow_input_required=True
    )


@both_generations
async def test_the_program_goes_on_from_each_question(connect, root, mode):
    person = Person(ONCE, ElicitResult(action="decline"))
    async with connect(mode=mode, elicitation_callback=person) as client:
        assert (await client.call_tool("code_mode", TWICE)).is_error
    assert [re.search(r"touch \w+", form.message)[0] for form in person.forms] == ["touch one", "touch two"]
    assert ((root / "runs").read_text(), (root / "one").exists(), (root / "two").exists()) == ("x", True, False)


@both_generations
async def test_a_rule_can_be_allowed_for_the_session_but_leaving_the_confinement_cannot(connect, root, mode):
    person = Person(*[ElicitResult(action="accept", content={"remember": True})] * 3)
    async with connect(mode=mode, elicitation_callback=person) as client:
        for arguments in (TWICE, TWICE, *[{"code": "sh('true', unconfined=True)"}] * 2):
            assert not (await client.call_tool("code_mode", arguments)).is_error
    assert [list(form.requested_schema["properties"]) for form in person.forms] == [["remember"], [], []]


@pytest.mark.parametrize(
    ("mode", "answer"),
    [
        ("legacy", None),
        ("auto", None),
        ("legacy", ElicitResult(action="cancel")),
        ("auto", ElicitResult(action="cancel")),
        ("legacy", ErrorData(code=INTERNAL_ERROR, message="no screen")),
    ],
)
async def test_with_nobody_to_ask_the_refusal_has_an_id_for_one_retry(connect, root, mode, answer):
    async with connect(mode=mode, elicitation_callback=answer and Person(answer)) as client:
        refusal = await client.call_tool("code_mode", {"code": "sh('touch one')"})
        assert refusal.is_error
        assert not (root / "one").exists()
        assert cortex(root, "allow", re.search(r"cortex allow ([\w-]+)", refusal.content[0].text)[1]).returncode == 0
        await client.call_tool("code_mode", {"code": "sh('touch one')"})
    assert (root / "one").exists()


async def test_a_call_cancelled_at_its_question_frees_the_session(connect, root):
    is_asked = asyncio.Event()

    async def away(context, form):
        if is_asked.is_set():
            return ONCE
        is_asked.set()
        return await asyncio.Future()

    async with connect(mode="legacy", elicitation_callback=away) as client:
        waiting = asyncio.create_task(client.call_tool("code_mode", TWICE))
        await is_asked.wait()
        waiting.cancel()
        assert not (await client.call_tool("code_mode", {"code": "sh('touch three')"})).is_error
    assert not (root / "one").exists()


async def test_a_ticket_works_once(connect, root):
    async with connect(elicitation_callback=Person()) as client:
        first = await park(client)
        second = await resume(client, first)
        assert first.request_state != second.request_state
        for stale in (first, first.model_copy(update={"request_state": "1"})):
            assert "No program is waiting" in (await resume(client, stale)).content[0].text
        assert "cortex allow" in (await resume(client, second, answer=None)).content[0].text
    assert ((root / "runs").read_text(), (root / "two").exists()) == ("x", False)


async def test_another_call_waits_for_a_parked_turn(connect, root):
    is_queued = asyncio.Event()

    async def on_progress(*_):
        is_queued.set()

    async with connect(elicitation_callback=Person()) as client:
        parked = await park(client, {"code": "sh('touch one')"})
        other = asyncio.create_task(client.call_tool("code_mode", {"code": "assert exists('one')"}, None, on_progress))
        await is_queued.wait()
        assert not (await resume(client, parked)).is_error
        assert not (await other).is_error


async def test_a_parked_turn_does_not_block_others_for_ever(connect, root):
    async with connect(command=IMPATIENT, elicitation_callback=Person(ONCE)) as client:
        parked = await park(client)
        assert not (await client.call_tool("code_mode", {"code": "sh('touch three')"})).is_error
        late = await resume(client, parked)
    assert late.is_error
    assert "too late" in late.content[0].text
    assert "runs" in late.content[0].text
    assert not (root / "one").exists()
