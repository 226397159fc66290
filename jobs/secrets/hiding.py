"""Masks a person's secrets, and whatever looks like a token, in text that is stored or that others read."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import TypeVar

from accounts import credentials, people
from accounts.models import User
from clusters import connections
from clusters.site import Cluster
from core import masking
from jobs.models import Job
from jobs.secrets import fingerprints, on_kubernetes, storing
from schedulers.errors import Refused, SchedulerError, Unavailable
from schedulers.https import Json
from schedulers.shell import Shell
from schedulers.slurm.render import SECRETS
from schedulers.types import Event

PIECE_LENGTH = 12  # Any piece of this length is masked, as when a program wraps a line or colours a part.
LEAST_AT_AN_END = 4
BATCH_BYTES, MOST_HELD_BYTES = 2**16, 2**20
_READ = f"""
    [[ -d {SECRETS} ]] || exit 0
    cd {SECRETS} || exit
    for name in *; do [[ ! -f $name ]] || head -c {storing.MAX_LENGTH} -- "$name" || exit; echo; done; printf '\\0'
    [[ ! -f {fingerprints.FILE} ]] || tail -n {fingerprints.MOST} {fingerprints.FILE}
"""

Run = TypeVar("Run")


@dataclass(frozen=True, repr=False)
class Masker:
    values: frozenset[str] = frozenset()
    fingerprints: frozenset[tuple[str, int, str]] = frozenset()  # Each has a value's start, length and digest.

    def mask(self, text: str) -> str:
        return masking.mask(text, [*self._present(text), *self._earlier(text)])

    def mask_tail(self, data: bytes, *, is_cut: bool) -> bytes:
        """Mask the end of a log. If it starts in the middle, its first word goes, which may be the rest of a secret."""
        text = data.decode(errors="replace")
        if is_cut and text[:1].strip():
            text = text[min(len(text.split(maxsplit=1)[0]), storing.MAX_LENGTH) :]
        return self.mask(text).encode()

    def mask_stream(self, pieces: Iterable[tuple[bytes, Json]], *, is_whole: bool) -> Iterator[tuple[bytes, Json]]:
        """Mask what `Backend.new_output` yields. A piece that may stop inside a secret waits for the next one.

        If no next one comes, its place is not passed on, so it is read again later, unless the log `is_whole`.
        """
        data, ready, place, after = bytearray(), 0, None, None
        for piece, after in pieces:
            data += piece
            if len(data) > MOST_HELD_BYTES or not self._may_be_cut(data):
                ready, place = len(data), after
            if place is not None and ready >= BATCH_BYTES:
                yield self._mask_bytes(data), place
                data, ready, place = bytearray(), 0, None
        if is_whole:
            ready, place = len(data), after
        if place is not None:
            yield self._mask_bytes(data[:ready]), place

    def _mask_bytes(self, data: bytearray) -> bytes:
        return self.mask(data.decode("latin-1")).encode("latin-1")  # Every other byte stays as it was.

    def _may_be_cut(self, data: bytearray) -> bool:
        if data[-1:].isspace():
            return False
        word = re.split(rb"\s", data[-storing.MAX_LENGTH :])[-1].decode("latin-1")
        starts = [(value[:2], len(value)) for value in self.values] + [each[:2] for each in self.fingerprints]
        return any(opening in word[1 - length :] or word.endswith(opening[0]) for opening, length in starts)

    def _present(self, text: str) -> Iterator[tuple[int, int]]:
        for value in self.values:
            length = min(len(value), PIECE_LENGTH)
            starts = [*range(0, len(value) - length, min(1 + len(value) // 100, length)), len(value) - length]
            for piece in {value[start : start + length] for start in starts}:
                yield from ((start, start + length) for start in _places(piece, text))
            for count in range(LEAST_AT_AN_END, length):  # The job may be in the middle of writing it.
                if text.endswith(value[:count]):
                    yield len(text) - count, len(text)

    def _earlier(self, text: str) -> Iterator[tuple[int, int]]:
        present = {fingerprints.digest(value) + str(len(value)) for value in self.values}
        alike: defaultdict[tuple[str, int], dict[str, int]] = defaultdict(dict)  # One hash of a place serves a group.
        for opening, length, digest in sorted(self.fingerprints):
            if digest + str(length) not in present:
                alike[opening, min(length, fingerprints.HASHED_LENGTH)][digest] = length
        for (opening, hashed), lengths in alike.items():
            for start in _places(opening, text):
                if length := lengths.get(fingerprints.digest(text[start : start + hashed]), 0):
                    yield start, start + length


def _places(piece: str, text: str) -> Iterator[int]:
    start = text.find(piece)
    while start >= 0:
        yield start
        start = text.find(piece, start + 1)


def masker_of(user: User, cluster: Cluster, *, is_expected: bool = False, shell: Shell | None = None) -> Masker:
    """Fetch what masks the user's secrets. If this raises SchedulerError, their logs must not be shown.

    The cluster is asked if the portal knows of a secret there, or if one `is_expected`.
    """
    may_have_some = is_expected or user.secrets.filter(cluster=cluster.name).exists()
    if not (storing.is_offered(cluster) and may_have_some):
        return Masker()
    if cluster.supports.pods:
        return _masker((), on_kubernetes.fingerprints_of(user, cluster))
    result = (shell or credentials.web_shell(cluster)).run(_READ, as_user=people.login_name(user, cluster))
    if result.status:
        raise Unavailable(f"The folder {SECRETS} cannot be read, so the secrets in it could not be masked.")
    values, _nul, lines = result.text.partition("\0")
    return _masker(values.split(), lines)


def _masker(values: Iterable[str], lines: str) -> Masker:
    long_enough = [value for value in values if len(value) >= storing.MIN_LENGTH]
    return Masker(frozenset(long_enough[: 2 * storing.MAX_SECRETS]), fingerprints.parse(lines))


def masked_copy(job: Job, cluster: Cluster, pieces: Iterator[tuple[bytes, Json]]) -> Iterator[tuple[bytes, Json]]:
    """Mask a log that a worker is about to store. Raise SchedulerError if the secrets that it may hold are unknown.

    They are read after the first piece, so they include any that its container has only just been given.
    """
    if (first := next(pieces, None)) is None:
        return pieces
    masker, pieces = _masker_of_pod(job, cluster), chain([first], pieces)
    return masker.mask_stream(pieces, is_whole=job.is_final) if masker else pieces


def masked_events(job: Job, cluster: Cluster, events: list[Event]) -> list[Event]:
    """Mask a job's events before they cross the broker. One may quote a failed command, or what a probe printed."""
    if not (events and (masker := _masker_of_pod(job, cluster))):
        return events
    return [replace(event, words=masker.mask(event.words), detail=masker.mask(event.detail)) for event in events]


def _masker_of_pod(job: Job, cluster: Cluster) -> Masker | None:
    """Fetch, in a worker, what masks the secrets of a job on Kubernetes. Return None for a job that has none."""
    if not (cluster.supports.pods and job.owner.secrets.filter(cluster=cluster.name).exists()):
        return None
    with suppress(Refused):  # An earlier release may have taken a YAML that this one would not.
        if not connections.describe(cluster, job.script, is_admin=True).secrets:
            return None
    values, lines = on_kubernetes.contents_for_worker(job.owner, cluster, job.login)
    if not (values or lines):
        raise Unavailable("The job's secrets are gone from the cluster, so what it has written cannot be masked.")
    return _masker(values.values(), lines)


def masker_of_job(job: Job) -> Masker:
    """Return the masker for a job's output. Where the portal cannot act as its owner, it reads no files either."""
    cluster = people.cluster_for(job.owner, job.cluster) if job.supports.login_node or job.supports.pods else None
    return masker_of(job.owner, cluster, is_expected=SECRETS in job.script) if cluster else Masker()


def best_masker(job: Job) -> Masker:
    """Return a masker for stored text, such as the script. While the cluster is down, it goes by shapes alone."""
    with suppress(SchedulerError):
        return masker_of_job(job)
    return Masker()


def masked_message(author: User, text: str) -> str:
    """Mask what a person writes to others, which may be pasted from a log. In an outage it goes by shapes alone."""
    for name in set(author.secrets.values_list("cluster", flat=True)):
        if cluster := people.cluster_for(author, name):
            with suppress(SchedulerError):
                text = masker_of(author, cluster).mask(text)
    return masking.mask(text)


def masked_outputs(job: Job, outputs: Iterator[tuple[Run, str | None]]) -> Iterator[tuple[Run, str | None]]:
    """Mask what a worker is about to diagnose, since the evidence is stored, mailed and shown to staff."""
    masker = None
    for run, text in outputs:
        if text and masker is None:
            masker = Masker()
            if job.config and job.supports.login_node:
                shell = connections.shell(job.config)
                masker = masker_of(job.owner, job.config, is_expected=SECRETS in job.script, shell=shell)
        yield run, masker.mask(text) if masker and text else text
