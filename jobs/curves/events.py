"""Reads the scalars of a TensorBoard event file.

The file is a row of records: a length, its checksum, an Event in Protocol Buffers, and its checksum. TensorBoard's own
reader would bring gRPC and NumPy along, and cannot go on from an offset.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress

from jobs.curves import names
from jobs.curves.lines import Reading
from jobs.curves.tracks import Tracks

MAX_RECORD_BYTES = 256 * 1024  # A longer one is a picture or a graph, and is passed over unread.
_HEAD_BYTES, _CHECKSUM_BYTES = 12, 4
_EVENT_STEP, _EVENT_SUMMARY = 2, 5
_VALUE_TAG, _VALUE_SIMPLE, _VALUE_TENSOR = 1, 2, 8
_TENSOR_TYPE, _TENSOR_CONTENT, _TENSOR_FLOATS, _TENSOR_DOUBLES = 1, 4, 5, 6
_FORMATS = {1: "<f", 2: "<d"}  # By a tensor's type.


def feed(data: bytes, tracks: Tracks) -> int:
    """Read the whole records, and return where the next one starts. That can lie beyond the data."""
    at = 0
    while at + _HEAD_BYTES <= len(data):
        length = int.from_bytes(data[at : at + 8], "little")
        end = at + _HEAD_BYTES + length + _CHECKSUM_BYTES
        if length <= MAX_RECORD_BYTES:
            if end > len(data):
                break
            with suppress(ValueError, IndexError, struct.error):  # A damaged record costs only itself.
                tracks.add(_reading(data[at + _HEAD_BYTES : end - _CHECKSUM_BYTES]))
        at = end
    return min(at, 2**60)


def _reading(event: bytes) -> Reading:
    fields = dict(_fields(event))
    found = Reading(step=min(_varint(fields.get(_EVENT_STEP, b"\0"), 0)[0], 2**53))
    for _number, message in _fields(fields.get(_EVENT_SUMMARY, b"")):
        value = dict(_fields(message))
        name = names.normalise("".join(filter(str.isprintable, value.get(_VALUE_TAG, b"").decode())))
        tensor = dict(_fields(value.get(_VALUE_TENSOR, b"")))
        form = _FORMATS.get(tensor.get(_TENSOR_TYPE, b"\0")[0], "") if tensor else "<f"
        held = (value.get(_VALUE_SIMPLE), *map(tensor.get, (_TENSOR_CONTENT, _TENSOR_FLOATS, _TENSOR_DOUBLES)))
        packed = next(filter(None, held), b"")
        if name and form and len(packed) == struct.calcsize(form) and not names.is_excluded(_subject(name)):
            found.metrics[name] = float(f"{struct.unpack(form, packed)[0]:.7g}")
    return found


def _subject(tag: str) -> str:
    """Return what a tag such as data/loss measures."""
    return tag.rpartition("/")[2]


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        match key & 7:
            case 0:
                length = _varint(message, at)[1] - at
            case 1:
                length = 8
            case 2:
                length, at = _varint(message, at)
            case 5:
                length = 4
            case _:
                raise ValueError("This is no field of an event.")
        yield key >> 3, message[at : at + length]
        at += length


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for index in range(10):
        number |= (data[at + index] & 127) << (7 * index)
        if data[at + index] < 128:
            return number, at + index + 1
    raise ValueError("This number is too long.")
