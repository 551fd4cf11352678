"""Whatever a worker sends, the host gets well-typed calls or `ProtocolError`."""

import contextlib
import socket

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from cortex.sandbox.framing import Inbox, ProtocolError
from cortex_sdk import wire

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
        inbox = Inbox(unused, 1000)
        for piece in pieces:
            inbox.unread += piece
            yield from inbox.frames()


@settings(max_examples=400)
@given(st.lists(st.binary(max_size=30) | st.builds(framed, HEADS | st.binary(max_size=30)), max_size=3))
def test_anything_is_a_call_or_garbled(pieces):
    with contextlib.suppress(ProtocolError):
        assert all(type(frame.call) in CALLS for frame in decoded(pieces))


@given(st.binary(max_size=50), st.binary(max_size=50), st.integers(1, 20))
def test_frames_arrive_whole_however_they_are_cut(path, blob, size):
    data = framed(msgspec.msgpack.encode(call := wire.Write(path, True, False)), blob) * 2
    frames = decoded(data[at : at + size] for at in range(0, len(data), size))
    assert [(frame.call, frame.blob) for frame in frames] == [(call, blob)] * 2
