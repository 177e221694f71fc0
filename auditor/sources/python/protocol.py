"""What the store and its workers say to each other: length-prefixed messages over a pair of pipes."""

import sys
from typing import IO

import msgspec

from auditor.sources.files.reading import Unreadable
from auditor.sources.python import ir

READY = b"ready"
# The worker's exit statuses.
OUT_OF_TIME = 1  # fixed by faulthandler
OUT_OF_MEMORY = 3
INTERNAL_ERROR = 4

_LENGTH_BYTES = 8
# Enough for the deepest tree that is lowered: a node and its list of children each take a level.
_DECODING_LEVELS = 3000
_DECODER: msgspec.json.Decoder[ir.Module | str] = msgspec.json.Decoder(ir.Module | str)


def send(pipe: IO[bytes], message: bytes) -> None:
    unsent = memoryview(len(message).to_bytes(_LENGTH_BYTES) + message)
    while unsent:
        unsent = unsent[pipe.write(unsent) :]


def receive(pipe: IO[bytes]) -> bytes:
    """The next message. Raises EOFError if the other side has gone."""
    return _read_exactly(pipe, int.from_bytes(_read_exactly(pipe, _LENGTH_BYTES)))


def _read_exactly(pipe: IO[bytes], size: int) -> bytes:
    chunks = []
    while size:
        chunk = pipe.read(min(size, 1 << 16))
        if not chunk:
            raise EOFError
        chunks.append(chunk)
        size -= len(chunk)
    return b"".join(chunks)


def encode_result(result: ir.Module | Unreadable) -> bytes:
    return msgspec.json.encode(result.reason if isinstance(result, Unreadable) else result)


def decode_result(encoded: bytes) -> ir.Module | Unreadable:
    try:
        result = _DECODER.decode(encoded)
    except RecursionError:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + _DECODING_LEVELS)
        try:
            result = _DECODER.decode(encoded)
        except RecursionError:
            result = "nested too deeply for this version of Python"
        finally:
            sys.setrecursionlimit(limit)
    return Unreadable(result) if isinstance(result, str) else result
