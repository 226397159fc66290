"""Stores a bounded copy of a log in blocks, and reads it as a file. A long log keeps its beginning and its end."""

from dataclasses import dataclass
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from jobs.workloads.models import LogBlock, LogCopy
from schedulers.shell.files import Chunk

BLOCK_BYTES = 64 * 1024
HEAD_BYTES = 16 * BLOCK_BYTES
TAIL_BYTES = 240 * BLOCK_BYTES
MAX_BYTES_EACH = 500 * 2**20  # Beyond this, a person's oldest logs are dropped.
_LEFT_OUT = b"\n[GPU Portal: %d bytes are left out here. It keeps the beginning and the end of a long log.]\n"


@dataclass(frozen=True)
class BridgingChunk(Chunk):
    """A chunk whose data starts with a line that stands for the part that is left out."""

    end_offset: int

    @property
    def end(self) -> int:
        return self.end_offset


class Addition:
    """Gathers what follows the end of a copy, in bounded memory, so that it can be stored at once."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._blocks: dict[int, bytearray] = {}

    def add(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            start = _block_start(self.size)
            if start not in self._blocks:
                self._blocks[start] = bytearray()
                if (outdated := start - TAIL_BYTES - BLOCK_BYTES) >= HEAD_BYTES:
                    self._blocks.pop(outdated, None)
            piece = rest[: start + BLOCK_BYTES - self.size]
            self._blocks[start] += piece
            self.size, rest = self.size + len(piece), rest[len(piece) :]

    def store(self, copy: LogCopy) -> None:
        """Save the gathered blocks. Call it in the transaction that sets the copy's size."""
        if not self._blocks:
            return
        for begun in copy.blocks.filter(start=min(self._blocks)):
            self._blocks[begun.start][:0] = begun.data
            begun.delete()
        blocks = (LogBlock(copy=copy, start=start, data=bytes(data)) for start, data in self._blocks.items())
        LogBlock.objects.bulk_create(blocks, batch_size=16)
        copy.blocks.filter(start__gte=HEAD_BYTES, start__lt=_tail_start(self.size)).delete()


def read(copy: LogCopy, offset: int, length: int, *, follow: bool) -> Chunk:
    """Return what `files.read` would for a file. A read stops where the middle is left out, and the next crosses it."""
    size, tail = copy.size, _tail_start(copy.size)
    if follow and not 0 <= size - offset <= length:
        offset = max(size - length, 0)
    until = min(offset + length, size)
    if HEAD_BYTES <= offset < tail:
        data = _LEFT_OUT % (tail - HEAD_BYTES) + _between(copy, tail, until)
        return BridgingChunk(data, HEAD_BYTES, size, end_offset=max(tail, until))
    return Chunk(_between(copy, offset, min(until, HEAD_BYTES) if offset < HEAD_BYTES < tail else until), offset, size)


def drop_old() -> None:
    """Drop the copies that have outlived the site's retention, and those of erased people's jobs that stay."""
    days = settings.SITE.retention.logs_days
    aged = Q(tried_at__lt=timezone.now() - timedelta(days=days)) if days else Q()
    _drop(LogCopy.objects.filter(aged | Q(job__login=""), is_dropped=False))


def enforce_user_quota(owner_id: int) -> None:
    ended = LogCopy.objects.filter(job__owner=owner_id, is_complete=True, is_dropped=False).order_by("-tried_at")
    total, surplus = 0, []
    for key, size in ended.values_list("pk", "size"):
        if (total := total + min(size, HEAD_BYTES + TAIL_BYTES)) > MAX_BYTES_EACH:
            surplus.append(key)
    _drop(LogCopy.objects.filter(pk__in=surplus))


@transaction.atomic
def _drop(copies: QuerySet[LogCopy]) -> None:
    """Delete the copies' blocks. Their rows stay, so that the logs are not copied again."""
    keys = list(copies.values_list("pk", flat=True)[:500])
    LogCopy.objects.filter(pk__in=keys).update(is_dropped=True, is_complete=True, place={})
    LogBlock.objects.filter(copy__in=keys).delete()


def _between(copy: LogCopy, start: int, end: int) -> bytes:
    if end <= start:
        return b""
    first = _block_start(start)
    blocks = copy.blocks.filter(start__gte=first, start__lt=end).order_by("start")
    return b"".join(blocks.values_list("data", flat=True))[start - first : end - first]


def _block_start(offset: int) -> int:
    return offset - offset % BLOCK_BYTES


def _tail_start(size: int) -> int:
    return max(_block_start(size - TAIL_BYTES), HEAD_BYTES)
