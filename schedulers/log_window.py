"""A range of a log, from a service that can only send the whole of it."""

from collections.abc import Iterable

from schedulers.errors import Refused
from schedulers.shell.files import Chunk

MAX_LOG_BYTES = 256 * 2**20


def cut(pieces: Iterable[bytes], *, offset: int, length: int, follow: bool) -> Chunk:
    """What `files.read` gives for a file of these bytes. It holds no more than twice `length` and one piece."""
    if offset < 0 or length < 0:
        raise Refused("A log is read from an offset and for a length that are 0 or more.")
    wanted, tail, size = bytearray(), bytearray(), 0
    for piece in pieces:
        wanted += piece[max(offset - size, 0) : max(offset + length - size, 0)]
        size += len(piece)
        if size > MAX_LOG_BYTES:
            raise Refused(f"The log is over {MAX_LOG_BYTES // 2**20} MiB, too long to show. Have the job print less.")
        if follow:
            tail += piece
            del tail[: max(len(tail) - length, 0)]
    if follow and not 0 <= size - offset <= length:
        return Chunk(bytes(tail), size - len(tail), size)
    return Chunk(bytes(wanted), offset, size)
