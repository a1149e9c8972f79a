"""A stream of text as blocks of whole lines, with a fingerprint of all that has been taken."""

import codecs
import io
import os
import select
import zlib

import numpy as np
import pyarrow as pa

from .arrays import ArraySplitter
from .encoding import joined
from .messages import MAX_MESSAGE_BYTES

BLOCK_BYTES = 4 << 20  # tens of thousands of rows: enough to give each of 1,000 keys a useful share

_ESCAPE = "streamrobust.escape"  # surrogateescape, for UTF-16 too: the bad line ends up as invalid UTF-8
codecs.register_error(_ESCAPE, lambda error: ("\udcff", getattr(error, "end", 0)))


class LineReader:
    """Cut a stream into lines of UTF-8 that end in a line feed.

    Bytes that the encoding cannot explain make their own line invalid, and no other. A line over the limit
    is cut short just past it, so it is still seen to be too long.

    Attributes
    ----------
    pending
        The lines read but not yet taken, as a binary array.
    taken, checksum
        How many lines have been taken, and their CRC-32.
    ended
        Whether `pending` is all that is left.
    unterminated
        Whether the stream ended in the middle of a line, which is then the last of `pending`.
    array
        Makes a line of each item, if the stream is a JSON array.
    """

    def __init__(self, stream: io.BufferedIOBase, encoding: str, *, live: bool) -> None:
        self.pending = pa.array([], pa.binary())
        self.taken = self.checksum = 0
        self.ended = self.unterminated = False
        self.live = live
        self.array = ArraySplitter()
        self._stream = stream
        self._decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(_ESCAPE), True)
        self._unfinished = b""
        self._fresh = True
        self._skipping = False

    def fill(self) -> None:
        """Add to `pending` what can be read now, waiting only if that is nothing."""
        block = self._read()
        self.ended = not block
        text = self._decoder.decode(block, self.ended)
        if self._fresh and text:
            text, self._fresh = text.removeprefix("\ufeff"), False
        data = self.array.feed(text, ended=self.ended).encode(errors="surrogateescape")
        if self._skipping:
            _, line_feed, data = data.partition(b"\n")
            self._skipping = not line_feed
        whole, line_feed, self._unfinished = (self._unfinished + data).rpartition(b"\n")
        tail = b""
        self.unterminated = self.ended and bool(self._unfinished)
        if len(self._unfinished) > MAX_MESSAGE_BYTES or self.unterminated:
            tail, self._unfinished, self._skipping = self._unfinished + b"\n", b"", True
        self.pending = _split(b"".join([joined(self.pending), whole, line_feed, tail]))

    def take(self, count: int) -> None:
        """Remove the first lines from `pending`."""
        lines, self.pending = self.pending[:count], self.pending[count:]
        self.taken += len(lines)
        self.checksum = zlib.crc32(joined(lines), self.checksum)

    def skip_to(self, line: int) -> None:
        """Take lines until `taken` is `line`, or the stream ends."""
        self.take(line - self.taken)
        while self.taken < line and not self.ended:
            self.fill()
            self.take(line - self.taken)

    def is_drained(self) -> bool:
        """Tell whether this is a pipe in which nothing is waiting to be taken."""
        return self.live and not len(self.pending) and (self.ended or not has_more(self._stream))

    def _read(self) -> bytes:
        if not self.live:
            return self._stream.read(BLOCK_BYTES)
        block = bytearray(more := self._stream.read1(BLOCK_BYTES))
        while more and len(block) < BLOCK_BYTES and has_more(self._stream):
            block += (more := self._stream.read1(BLOCK_BYTES))
        return bytes(block)


def has_more(pipe: io.BufferedIOBase) -> bool:
    return os.name == "posix" and bool(select.select([pipe], [], [], 0)[0])


def _split(data: bytes) -> pa.Array:
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
    offsets = np.concatenate([[0], ends]).astype(np.int32)
    return pa.Array.from_buffers(pa.binary(), len(ends), [None, pa.py_buffer(offsets), pa.py_buffer(data)])
