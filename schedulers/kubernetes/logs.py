"""Reads what a job's containers have written since the last poll, across restarts, new pods and rotation.

The kubelet serves only the newest file of a container's present run and of the run before it, and has no offsets. So
a reader's place is the latest timestamp that it has seen, and how many bytes it has taken from that line on.
"""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta

from schedulers.errors import Unavailable
from schedulers.https import Json
from schedulers.kubernetes import records
from schedulers.kubernetes.api import Api

RESTARTED = b"\n[GPU Portal: Kubernetes started the job again.]\n"
ROTATED = b"\n[GPU Portal: Kubernetes rotated the log here, so some lines may be missing.]\n"
_OVERLAP = timedelta(seconds=2)  # Lines of stdout and stderr may be stored slightly out of order.
_STAMP_BYTES = 64


@dataclass
class Place:
    pod: str = ""
    container: str = ""
    restarts: int = 0
    stamp: str = ""
    taken: int = 0


def new_output(api: Api, pods: list[Json], known: Json) -> Iterator[tuple[bytes, Json]]:
    """Yield each new piece with the place after it. `pods` are the job's, oldest first."""
    place, names = Place(**known), [pod["metadata"]["name"] for pod in pods]
    for pod in pods[names.index(place.pod) if place.pod in names else 0 :]:
        name, container = pod["metadata"]["name"], records.log_container(pod)
        status = records.container_status(pod, container)
        restarts, is_waiting = status.get("restartCount", 0), "waiting" in status.get("state", {})
        is_same = (name, container) == (place.pod, place.container)
        # While a container waits to be restarted, its last run is served as the present one.
        has_missed_a_run = restarts > (place.restarts if is_same else 0) and not is_waiting
        for run in range(restarts - has_missed_a_run, restarts + 1) if pod["spec"].get("nodeName") else ():
            is_same = (name, container) == (place.pod, place.container)
            opening = RESTARTED if place.pod and not (is_same and run == place.restarts) else b""
            after = Place(name, container, run, *((place.stamp, place.taken) if is_same else ()))
            lines = _lines(_fetch(api, pod, after, is_previous=run < restarts))
            for data in unseen(lines, after, if_cut=b"" if opening else ROTATED):
                yield opening + data, asdict(after)
                place, opening = after, b""
        if not place.pod and status.get("state") and not is_waiting:  # It has a log, which is empty.
            yield b"", asdict(place := Place(name, container, restarts))


def unseen(lines: Iterable[tuple[datetime, bytes]], place: Place, *, if_cut: bytes) -> Iterator[bytes]:
    """Yield what follows `place`, and move it along. `if_cut` comes first where its line is there no more."""
    latest = datetime.fromisoformat(place.stamp) if place.stamp else None
    is_found, to_skip, opening = latest is None, place.taken, b""
    for stamp, data in lines:
        if latest and not is_found:
            if stamp < latest:
                continue
            is_found = True
            if stamp > latest:
                to_skip, opening = 0, if_cut
        data, to_skip = data[to_skip:], max(to_skip - len(data), 0)
        if not data:
            continue
        if latest is None or stamp > latest:
            latest, place.stamp, place.taken = stamp, stamp.isoformat(), 0
        place.taken += len(data)
        yield opening + data
        opening = b""


def _fetch(api: Api, pod: Json, place: Place, *, is_previous: bool) -> Iterator[bytes]:
    params = {"container": place.container, "timestamps": "true", "previous": str(is_previous).lower()}
    if place.stamp:
        since = datetime.fromisoformat(place.stamp).astimezone(UTC) - _OVERLAP
        params["sinceTime"] = since.strftime("%Y-%m-%dT%H:%M:%SZ")
    with api.stream("GET", f"{records.pod_path(pod)}/log", params=params) as response:
        if response.status_code in (400, 404):  # The container has yet to start, or is gone.
            return
        if not response.is_success:
            raise Unavailable(f"Kubernetes could not read the log (HTTP {response.status_code}). Its node may be down.")
        yield from response.iter_bytes()


def _lines(pieces: Iterable[bytes]) -> Iterator[tuple[datetime, bytes]]:
    """Yield each line with its time, a long one in several parts. A line with no time is the kubelet's own."""
    opening, stamp, is_inside = b"", None, False
    for piece in pieces:
        *whole, rest = piece.split(b"\n")
        for part in [*(line + b"\n" for line in whole), rest]:
            if not is_inside:
                opening += part
                if b" " not in opening and not part.endswith(b"\n") and len(opening) < _STAMP_BYTES:
                    continue
                stamp, text, opening = _parse_timestamp(opening.partition(b" ")[0]), opening.partition(b" ")[2], b""
            else:
                text = part
            is_inside = not part.endswith(b"\n")
            if stamp:
                yield stamp, text


def _parse_timestamp(word: bytes) -> datetime | None:
    try:
        moment = datetime.fromisoformat(word.decode("ascii"))
    except ValueError:
        return None
    return moment if moment.tzinfo else None
