"""The node names in a request, kept as JSON text: making a string of each would take most of a call's time."""

from collections.abc import Iterable, Mapping

import msgspec
import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from kubestow.engine.arrays import Integers, Mask
from kubestow.engine.snapshot import Snapshot

LONGEST = 253
_QUOTE, _COMMA = b'",'
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_ODD = np.uint64(0x9E3779B97F4A7C15)
_GUESS_BITS = 16


class NodeNames:
    """The text is `"a","b",`, with no spaces and no escapes, so each name lies between two quotes."""

    def __init__(self, text: bytes) -> None:
        self._bytes = np.frombuffer(text, np.uint8)
        quotes = (self._bytes == _QUOTE).nonzero()[0]
        self._text, self._ends = text, quotes[1::2]
        self._starts = quotes[::2][: len(self._ends)] + 1
        self._lengths = self._ends - self._starts

    @classmethod
    def of(cls, names: Iterable[str]) -> "NodeNames":
        """Raises ValueError for a name that is too long, is not plain ASCII, or begins with a comma."""
        found = cls._as_it_is(msgspec.json.encode(list(names)))
        if found is None:
            raise ValueError("one of the names cannot be a node's")
        return found

    @classmethod
    def read(cls, array: Raw) -> "NodeNames":
        """Raises ValueError or msgspec.DecodeError, unless this JSON is an array of names."""
        found = cls._as_it_is(bytes(array))
        return cls.of(msgspec.json.decode(array, type=list[str])) if found is None else found

    @classmethod
    def _as_it_is(cls, array: bytes) -> "NodeNames | None":
        """None unless this valid JSON is written as Go writes an array of names."""
        if not array.startswith(b"[") or b"\\" in array or not array.isascii():
            return None
        found = cls(b"" if array == b"[]" else array[1:-1] + b",")
        if found._lengths.sum() + 3 * len(found) != len(found._text):
            return None  # there is more between the names than commas
        odd = found._lengths.max(initial=0) > LONGEST or (found._bytes[found._starts] == _COMMA).any()
        return None if odd else found

    def __len__(self) -> int:
        return len(self._ends)

    def strings(self) -> list[str]:
        return msgspec.json.decode(self.array(np.ones(len(self), bool)), type=list[str])

    def array(self, chosen: Mask) -> Raw:
        return Raw(b"[%b]" % self._chosen(chosen)[:-1])

    def mapping(self, chosen_by_value: Mapping[str, Mask]) -> Raw:
        """A JSON object from names to values."""
        members = [
            self._chosen(chosen).replace(b'",', b'":%b,' % msgspec.json.encode(value))
            for value, chosen in chosen_by_value.items()
        ]
        return Raw(b"{%b}" % b"".join(members)[:-1])

    def hashes(self) -> NDArray[np.uint64]:
        longest = self._lengths.max(initial=0)
        padded = self._text + bytes(longest + 8)
        words = np.ndarray(len(padded) - 7, "<u8", padded, strides=1)  # one begins at every byte
        hashes = np.zeros(len(self), np.uint64)
        for offset in reversed(range(0, longest, 8)):  # from the end, so that a hash stays 0 until its name begins
            hashes ^= words[self._starts + offset] & _FIRST_BYTES.take(self._lengths - offset, mode="clip")
            hashes *= _ODD
            hashes ^= hashes >> 32
        return hashes

    def _chosen(self, chosen: Mask) -> bytes:
        if not chosen.any():
            return b""
        return self._text if chosen.all() else self._bytes[chosen.repeat(self._lengths + 3)].tobytes()


class NodeRows:
    """Finds names by their hashes. Should two ever agree in all 64 bits, `bind` still goes by the name."""

    def __init__(self) -> None:
        self._epoch: object = None
        self._hashes, self._rows = np.zeros(0, np.uint64), np.zeros(0, np.int64)
        self._guesses = np.zeros(1 << _GUESS_BITS, np.int32)
        """By the top bits of a hash: the place in `_hashes` of one that begins so. Few share theirs."""

    def rows(self, names: NodeNames, snapshot: Snapshot) -> Integers:
        """-1 for a node that the snapshot does not have."""
        if not snapshot.rows:
            return np.full(len(names), -1)
        if self._epoch is not snapshot.epoch:
            self._learn(snapshot)
        asked = names.hashes()
        places = self._guesses.take(_top_bits(asked))
        rows = self._rows.take(places)
        missed = (self._hashes.take(places) != asked).nonzero()[0]
        nearest = self._hashes[:-1].searchsorted(asked[missed])
        rows[missed] = np.where(self._hashes[nearest] == asked[missed], self._rows[nearest], -1)
        return rows

    def _learn(self, snapshot: Snapshot) -> None:
        hashes = NodeNames.of(snapshot.rows).hashes()
        order = hashes.argsort()
        self._epoch, self._hashes = snapshot.epoch, hashes[order]
        self._rows = np.array(list(snapshot.rows.values()))[order]
        self._guesses.fill(0)
        self._guesses[_top_bits(self._hashes)] = np.arange(len(hashes))


def _top_bits(hashes: NDArray[np.uint64]) -> Integers:
    return (hashes >> (64 - _GUESS_BITS)).view(np.int64)
