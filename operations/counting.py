"""Counts requests in files that the web processes share, so that any one of them can report for all."""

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
FILE_BYTES = 2**20  # Room for every view, twice over.


def folder() -> Path:
    path: Path = settings.DATA_DIR / "metrics"
    return path


class _Counters:
    """A process takes over the files of one that has ended. So counts never fall, and files do not pile up."""

    def __init__(self) -> None:
        folder().mkdir(exist_ok=True)
        slot = next(each for each in itertools.count() if self._takes(each))
        for kind in ("counter", "histogram"):
            path = folder() / f"{kind}_{slot}.db"
            if not path.exists():  # Written out in full: on a full disk, touching a hole in a mapped file is fatal.
                path.with_suffix(".new").write_bytes((8).to_bytes(4, "little").ljust(FILE_BYTES, b"\0"))
                path.with_suffix(".new").rename(path)
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(folder())
        values.ValueClass = values.MultiProcessValue(lambda: slot)  # type: ignore[no-untyped-call]
        self.answers = Counter("gpu_portal_requests", "Requests, by status.", ["status"], registry=None)
        self.seconds = Histogram(
            "gpu_portal_request_seconds", "Time until the answer begins.", ["view"], buckets=BUCKETS, registry=None
        )

    def _takes(self, slot: int) -> bool:
        self._lock = open(folder() / f"{slot}.lock", "w")  # noqa: SIM115  Held for as long as the process lives.
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            return False
        return True


_made: dict[tuple[int, Path], _Counters | None] = {}
_making = threading.Lock()


def count(view: str, status: int, seconds: float) -> None:
    key = (os.getpid(), settings.DATA_DIR)
    with _making:
        if key not in _made:
            try:
                _made[key] = _Counters()
            except OSError as error:
                logger.warning("This process will not count its requests: %s", error)
                _made[key] = None
    if counters := _made[key]:
        counters.answers.labels(status).inc()
        counters.seconds.labels(view).observe(seconds)
