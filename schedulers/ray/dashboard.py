"""The routes of Ray's dashboard that the portal uses."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any
from urllib.parse import quote

from schedulers.errors import Refused, Unavailable, safe_to_repeat
from schedulers.https import Client, Endpoint, Json
from schedulers.ray import records
from schedulers.ray.launcher import JobStart
from schedulers.types import Node

_LIST_LIMIT = 10_000  # Ray's own limit.
_IDS_PER_CALL = 100
_LONGEST_DOWNLOAD_SECONDS = 3600  # Unless it is told, Ray cuts a log off after 30 s.
_SUPERVISOR = "_ray_internal_job_actor_"


class Dashboard(Client):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint, "Ray")

    def jobs(self) -> list[Json]:
        """List the jobs, without drivers started by hand, which the Jobs API can neither stop nor read."""
        return [job for job in self._get("/api/jobs/") if job.get("submission_id")]

    def job(self, submission_id: str) -> Json | None:
        found: Json | None = self.get(f"/api/jobs/{quote(submission_id, safe='')}")
        return found

    def submit(self, body: Json) -> None:
        reply = self.call("POST", "/api/jobs/", json=body)
        if reply.status in (400, 413):
            raise Refused("Ray did not accept the job.", field="script", detail=reply.text.strip()[-500:])
        if not reply.ok:
            raise Unavailable(
                f"Ray answered HTTP {reply.status} to the job. Check its address and the portal's rights."
            )

    def stop(self, submission_id: str) -> None:
        reply = self.call("POST", f"/api/jobs/{quote(submission_id, safe='')}/stop")
        if not reply.ok and reply.status != 404:
            raise Unavailable(f"Ray answered HTTP {reply.status} when asked to stop the job.")

    def has_package(self, name: str) -> bool:
        """Tell whether Ray has the package. Asking also makes Ray keep it for another ten minutes."""
        reply = self.call("GET", f"/api/packages/gcs/{name}")
        if not reply.ok and reply.status != 404:
            raise Unavailable(f"Ray answered HTTP {reply.status} when asked for a package.")
        return reply.ok

    def put_package(self, name: str, content: bytes) -> None:
        if self.has_package(name):
            return
        with safe_to_repeat():
            reply = self.call("PUT", f"/api/packages/gcs/{name}", content=content)
        if reply.status == 413:
            raise Refused("The code is larger than the proxy before Ray takes. Leave data out.", field="working_dir")
        if not reply.ok:
            raise Unavailable(f"Ray answered HTTP {reply.status} to the upload.")

    def nodes(self, *, with_use: bool = False) -> dict[str, Node]:
        usage: Json = {}
        if with_use:  # Some seconds old, and missing just after Ray starts.
            status = self._get("/api/cluster_status")["data"].get("clusterStatus") or {}
            usage = status.get("loadMetricsReport", {}).get("usageByNode") or {}
        return records.nodes(self._list_state("nodes", detail=1), usage)

    def starts(self, waits_inside: Mapping[str, bool]) -> dict[str, datetime]:
        """Return when each of these jobs began to run, by its id. Its `start_time` is only when it was sent.

        It began with the actor that supervises it or, if it waits inside its launcher, with the launcher's actor.
        """
        names = {(records.START_PREFIX if waits else _SUPERVISOR) + key: key for key, waits in waits_inside.items()}
        ids = [
            actor["actor_id"]
            for kind in {JobStart.__name__ if waits else "JobSupervisor" for waits in waits_inside.values()}
            for actor in self._list_state("actors", filter_keys="class_name", filter_predicates="=", filter_values=kind)
            if actor["name"] in names
        ]
        found = {}
        for start in range(0, len(ids), _IDS_PER_CALL):
            reply = self._get("/logical/actors", ids=",".join(ids[start : start + _IDS_PER_CALL]), nocache=1)
            for actor in filter(None, reply["data"]["actors"].values()):
                if actor.get("name") in names and (began := records.moment(actor.get("startTime"))):
                    found[names[actor["name"]]] = began
        return found

    def log(self, job: Json) -> Iterator[bytes]:
        """Yield the file's own bytes. The Jobs API's route would send them as JSON text, where offsets do not hold."""
        file = {"node_id": job["driver_node_id"], "filename": f"job-driver-{job['submission_id']}.log", "lines": -1}
        params = file | {"timeout": _LONGEST_DOWNLOAD_SECONDS}
        with self.stream("GET", "/api/v0/logs/file", params=params) as response:
            if not response.is_success:
                raise Unavailable(f"Ray could not read the log (HTTP {response.status_code}). Its node may be gone.")
            yield from response.iter_bytes()

    def _list_state(self, what: str, **params: str | int) -> list[Json]:
        found: list[Json] = self._get(f"/api/v0/{what}", limit=_LIST_LIMIT, **params)["data"]["result"]["result"]
        return found

    def _get(self, path: str, **params: str | int) -> Any:
        if (found := self.get(path, **params)) is None:
            raise Unavailable(f"Ray does not serve {path}. The address must be its dashboard's, with every route open.")
        return found
