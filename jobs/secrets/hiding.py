"""Masks a person's secrets, and whatever looks like a token, in text that is stored or that others read."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from accounts import credentials, people
from accounts.models import User
from clusters import connections
from clusters.site import Cluster
from core import masking
from jobs.models import Job
from jobs.secrets import storing
from schedulers.errors import SchedulerError, Unavailable
from schedulers.shell import Shell
from schedulers.slurm.render import SECRETS

PIECE_LENGTH = 12  # Any piece of this length is masked, as when a program wraps a line or colours a part.
LEAST_AT_AN_END = 4
_READ = f"""
    [[ -d {SECRETS} ]] || exit 0
    cd {SECRETS} || exit
    for name in *; do [[ ! -f $name ]] || head -c {storing.MAX_LENGTH} -- "$name" || exit; echo; done; printf '\\0'
    [[ ! -f {storing.FINGERPRINTS} ]] || tail -n {storing.MAX_FINGERPRINTS} {storing.FINGERPRINTS}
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
        present = {storing.digest(value[: storing.FINGERPRINTED_LENGTH]) + str(len(value)) for value in self.values}
        for opening, length, digest in self.fingerprints:
            hashed = min(length, storing.FINGERPRINTED_LENGTH)
            for start in _places(opening, text) if digest + str(length) not in present else ():
                if storing.digest(text[start : start + hashed]) == digest:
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
    if not (cluster.supports.login_node and may_have_some):
        return Masker()
    result = (shell or credentials.web_shell(cluster)).run(_READ, as_user=people.login_name(user, cluster))
    if result.status:
        raise Unavailable(f"The folder {SECRETS} cannot be read, so the secrets in it could not be masked.")
    values, _nul, lines = result.text.partition("\0")
    prints = (line.split(" ") for line in lines.splitlines())
    return Masker(
        frozenset([value for value in values.split() if len(value) >= storing.MIN_LENGTH][: 2 * storing.MAX_SECRETS]),
        frozenset(
            (words[0], int(words[1][:4]), words[2])
            for words in prints
            if len(words) == 3 and len(words[0]) == 2 and words[1].isdecimal()
        ),
    )


def masker_of_job(job: Job) -> Masker:
    """Return the masker for a job's output. Where the portal cannot act as its owner, it reads no files either."""
    cluster = people.cluster_for(job.owner, job.cluster) if job.supports.login_node else None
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
