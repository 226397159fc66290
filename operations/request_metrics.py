"""This module counts requests in files that the web processes share, so that any one of them can report for all."""

import fcntl
import itertools
import logging
import os
import threading
from pathlib import Path

from django.conf import settings
from prometheus_client import Counter, Histogram, values

logger = logging.getLogger(__name__)

BUCKETS = (0.025, 0.05, 0.1, 0.2, 0.5, 1, 2.5, 10)
FILE_BYTES = 2**20  # This leaves room for every view, twice over.


def folder() -> Path:
    path: Path = settings.DATA_DIR / "metrics"
    return path


class _Counters:
    """A process takes over the files of one that has ended. So counts never fall, and files do not pile up."""

    def __init__(self) -> None:
        folder().mkdir(exist_ok=True)
        slot = next(number for number in itertools.count() if self._lock_slot(number))
        for kind in ("counter", "histogram"):
            path = folder() / f"{kind}_{slot}.db"
            if not path.exists():  # Write every byte: on a full disk, touching a hole in a mapped file is fatal.
                path.with_suffix(".new").write_bytes((8).to_bytes(4, "little").ljust(FILE_BYTES, b"\0"))
                path.with_suffix(".new").rename(path)
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(folder())
        values.ValueClass = values.MultiProcessValue(lambda: slot)  # type: ignore[no-untyped-call]
        self.requests = Counter("gpu_portal_requests", "Requests, by status.", ["status"], registry=None)
        self.seconds = Histogram(
            "gpu_portal_request_seconds", "Time until the answer begins.", ["view"], buckets=BUCKETS, registry=None
        )

    def _lock_slot(self, slot: int) -> bool:
        self._lock = open(folder() / f"{slot}.lock", "w")  # noqa: SIM115  It is held until the process ends.
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            return False
        return True


_counters: dict[tuple[int, Path], _Counters | None] = {}
_counters_lock = threading.Lock()


def count(view: str, status: int, seconds: float) -> None:
    key = (os.getpid(), settings.DATA_DIR)
    with _counters_lock:
        if key not in _counters:
            try:
                _counters[key] = _Counters()
            except OSError as error:
                logger.warning("This process will not count its requests: %s", error)
                _counters[key] = None
    if counters := _counters[key]:
        counters.requests.labels(status).inc()
        counters.seconds.labels(view).observe(seconds)
