"""Watches the size of each log that an open page shows, with one thread for all of a user's logs on a cluster."""

import threading
import time
from collections.abc import Generator
from contextlib import closing, suppress

from django.db import DatabaseError, connection

from accounts import credentials, people
from accounts.models import User
from core.live.watches import Source
from jobs import logs
from jobs.models import Job
from schedulers.errors import Refused, SchedulerError
from schedulers.shell import sizes

FORGET_SECONDS = 10  # A log is watched this long after a page last asked, as it does not ask while it fetches.
RETRY_SECONDS = 10
RESTART_SECONDS = 600  # An SSH connection that is in use is never renewed.
UNREADABLE = -2  # No page was drawn at this size, so each fetches its log and shows what is wrong.

_watchers: dict[tuple[int, Source], "_Watcher"] = {}
_lock = threading.Lock()


def source_of(log: logs.Log) -> Source:
    job = log.job
    return ("file", job.cluster, job.login, log.path) if job.supports.log_files else ("copy", str(job.pk), log.stream)


def size_of(user_id: int, source: Source) -> int | None:
    """Return the latest size that is known, without waiting. The log is watched for as long as this is asked."""
    place, name = source[:-1], source[-1]
    with _lock:
        if (watcher := _watchers.get((user_id, place))) is None:
            watcher = _watchers[user_id, place] = _Watcher(user_id, place)
            watcher.start()
        watcher.asked_at[name] = time.monotonic()
        return watcher.sizes.get(name)


class _Watcher(threading.Thread):
    def __init__(self, user_id: int, place: Source) -> None:
        super().__init__(name="log-watcher", daemon=True)
        self.user_id, self.place = user_id, place
        self.asked_at: dict[str, float] = {}
        self.sizes: dict[str, int] = {}

    def run(self) -> None:
        try:
            while names := self._wanted():
                self._watch(names)
        finally:
            with _lock:
                del _watchers[self.user_id, self.place]

    def _wanted(self) -> list[str]:
        with _lock:
            since = time.monotonic() - FORGET_SECONDS
            self.asked_at = {name: moment for name, moment in self.asked_at.items() if moment > since}
            return sorted(self.asked_at)

    def _watch(self, names: list[str]) -> None:
        began, found = time.monotonic(), {}
        read = self._files if self.place[0] == "file" else self._copies
        try:
            with suppress(SchedulerError, DatabaseError, OSError), closing(read(names)) as readings:
                for found in readings:
                    self.sizes = dict(found)
                    if self._wanted() != names or time.monotonic() - began > RESTART_SECONDS:
                        return
        finally:
            connection.close()
        self.sizes = {} if found else dict.fromkeys(names, UNREADABLE)
        time.sleep(0.5)
        self.sizes = {}
        time.sleep(0 if found else RETRY_SECONDS)

    def _files(self, paths: list[str]) -> Generator[dict[str, int], None, None]:
        _kind, cluster_name, login = self.place
        user = User.objects.filter(pk=self.user_id).first()
        cluster = people.cluster_for(user, cluster_name) if user else None
        if not (user and cluster and people.login_name(user, cluster) == login):
            raise Refused("That account is not this user's.")
        shell = credentials.web_shell(cluster)
        connection.close()
        yield from sizes.follow(shell, paths, as_user=login)

    def _copies(self, streams: list[str]) -> Generator[dict[str, int], None, None]:
        """Yield the sizes of logs that are no files. Reading one also has a worker update the portal's copy."""
        while job := Job.objects.filter(owner=self.user_id, pk=self.place[1]).first():
            chunks = {name: log.read(0, 1) for name, log in logs.logs_of(job).items() if name in streams}
            connection.close()
            yield {name: chunk.size if chunk else sizes.MISSING for name, chunk in chunks.items()}
            time.sleep(1)
