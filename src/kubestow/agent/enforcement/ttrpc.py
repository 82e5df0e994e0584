"""ttrpc (containerd's PROTOCOL.md) on the two channels of an NRI connection, for which Python has no library."""

import asyncio
import struct
from collections import defaultdict
from enum import IntEnum
from typing import NamedTuple

_CHUNK = struct.Struct(">II")  # channel, length
_HEADER = struct.Struct(">IIBB")  # length, stream, type, flags
_LONGEST = (4 << 20) + _HEADER.size


class Channel(IntEnum):
    """By whose service is called on it."""

    PLUGIN = 1
    RUNTIME = 2


class Type(IntEnum):
    REQUEST = 1
    RESPONSE = 2


class Frame(NamedTuple):
    channel: int
    stream: int
    type: int
    payload: bytes

    def encode(self) -> bytes:
        data = _HEADER.pack(len(self.payload), self.stream, self.type, 0) + self.payload
        return _CHUNK.pack(self.channel, len(data)) + data


class FrameReader:
    """Each channel is a stream of bytes, so a frame may come in several chunks, or share one."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader = reader
        self._buffers: dict[int, bytearray] = defaultdict(bytearray)

    async def read(self) -> Frame:
        """Raises ConnectionError."""
        try:
            while not (frame := self._buffered()):
                channel, length = _CHUNK.unpack(await self._reader.readexactly(_CHUNK.size))
                if channel not in tuple(Channel) or length > _LONGEST:
                    raise ConnectionError("it does not answer like NRI")
                self._buffers[channel] += await self._reader.readexactly(length)
        except asyncio.IncompleteReadError:
            raise ConnectionError("the runtime closed the connection") from None
        return frame

    def _buffered(self) -> Frame | None:
        for channel, buffer in self._buffers.items():
            if len(buffer) >= _HEADER.size:
                length, stream, type, _ = _HEADER.unpack_from(buffer)
                if len(buffer) >= (end := _HEADER.size + length):
                    payload = bytes(buffer[_HEADER.size : end])
                    del buffer[:end]
                    return Frame(channel, stream, type, payload)
        return None
