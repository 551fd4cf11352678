"""Whatever a worker sends, the host gets well-typed calls or `ProtocolError`."""

import contextlib
import socket

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cortex.sandbox.framing import Inbox, ProtocolError
from cortex_sdk import wire

MAX_BLOB = 1000
CALLS = wire.Call.__subclasses__()
ATOMS = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.text(max_size=9)
    | st.binary(max_size=9)
)
VALUES = st.recursive(
    ATOMS, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.binary(max_size=3), inner, max_size=2)
)
HEADS = st.builds(
    lambda call, rest: msgspec.msgpack.encode([call.__name__, *rest]),
    st.sampled_from(CALLS),
    st.lists(VALUES, max_size=5),
)


def framed(head, blob=b""):
    return wire.PREFIX.pack(1, len(head), len(blob)) + head + blob


def decoded(pieces):
    with socket.socket() as unused:
        inbox = Inbox(unused, MAX_BLOB)
        for piece in pieces:
            inbox.unread += piece
            yield from inbox.frames()


@settings(max_examples=400)
@given(st.lists(st.binary(max_size=30) | st.builds(framed, HEADS | st.binary(max_size=30)), max_size=3))
def test_arbitrary_bytes_never_crash_the_decoder(pieces):
    with contextlib.suppress(ProtocolError):
        assert all(type(frame.call) in CALLS for frame in decoded(pieces))


VALID_CALLS = st.one_of(
    st.builds(wire.Write, st.binary(max_size=20), st.booleans(), st.booleans()),
    st.builds(wire.StateGet, st.text(max_size=20)),
    st.builds(wire.Wait, st.integers(0, 2**31), st.booleans()),
    st.builds(wire.StateKeys),
)


@settings(max_examples=40)
@given(st.lists(st.tuples(VALID_CALLS, st.binary(max_size=20)), min_size=1, max_size=3))
def test_valid_frames_arrive_whole_wherever_they_are_split(sent):
    data = b"".join(framed(msgspec.msgpack.encode(call), blob) for call, blob in sent)
    in_two = [[data[:at], data[at:]] for at in range(len(data) + 1)]
    byte_by_byte = [bytes([byte]) for byte in data]
    for pieces in (*in_two, byte_by_byte):
        assert [(frame.call, frame.blob) for frame in decoded(pieces)] == sent


@pytest.mark.parametrize(
    "data",
    [
        wire.PREFIX.pack(1, wire.MAX_HEAD + 1, 0),
        wire.PREFIX.pack(1, 0, MAX_BLOB + 1),
        framed(msgspec.msgpack.encode(["NoSuchCall"])),
        framed(msgspec.msgpack.encode(["StateGet", 1])),
    ],
    ids=["long head", "long blob", "unknown call", "wrong type"],
)
def test_an_invalid_frame_is_refused(data):
    with pytest.raises(ProtocolError):
        list(decoded([data]))
