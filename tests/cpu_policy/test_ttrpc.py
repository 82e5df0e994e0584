import asyncio
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubestow.agent.enforcement.ttrpc import Frame, FrameReader

FRAMES = st.builds(Frame, st.sampled_from([1, 2]), st.integers(0, 2**32 - 1), st.sampled_from([1, 2]), st.binary())


async def read(data, count):
    stream = asyncio.StreamReader()
    stream.feed_data(data)
    stream.feed_eof()
    frames = FrameReader(stream)
    return [await frames.read() for _ in range(count)]


@given(st.lists(FRAMES, max_size=6), st.integers(1, 40))
def test_each_channels_frames_arrive_in_order_however_they_are_cut(frames, step):
    streams = {n: b"".join(each.encode()[8:] for each in frames if each.channel == n) for n in (1, 2)}
    cuts = range(0, max(map(len, streams.values())), step)
    chunks = [(channel, stream[at : at + step]) for at in cuts for channel, stream in streams.items()]
    data = b"".join(struct.pack(">II", channel, len(chunk)) + chunk for channel, chunk in chunks)
    found = asyncio.run(read(data, len(frames)))
    assert sorted(found, key=lambda each: each.channel) == sorted(frames, key=lambda each: each.channel)


@pytest.mark.parametrize(
    ("data", "why"), [(b"HTTP/1.1 400", "not answer like NRI"), (Frame(1, 1, 1, b"ab").encode()[:-1], "closed")]
)
def test_another_protocol_or_half_a_frame_ends_the_connection(data, why):
    with pytest.raises(ConnectionError, match=why):
        asyncio.run(read(data, 1))
