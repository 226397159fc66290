"""Jobs on one Kubernetes cluster, each in the namespace of its user or its course."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from schedulers import capacity, documents
from schedulers.capabilities import KUBERNETES
from schedulers.errors import Refused, SchedulerError, Unavailable, safe_to_repeat
from schedulers.https import Endpoint, Json
from schedulers.kubernetes import code, logs, manifest, namespaces, records, resources
from schedulers.kubernetes.api import Api, Exists, QuotaFull
from schedulers.kubernetes.namespaces import Tenant
from schedulers.kubernetes.records import Record
from schedulers.kubernetes.request import parse
from schedulers.kubernetes.secrets import Secrets
from schedulers.shared_login import (
    MOST_CPUS,
    PARTITION,
    SharedLogin,
    ended_within,
    is_number,
    is_recent,
    may_be_overdue,
    number_for,
    require_owner,
)
from schedulers.types import Event, JobRequest, JobSpec, JobStatus, Node, Purpose


def _jobs_in(namespace: str) -> str:
    return f"/apis/batch/v1/namespaces/{namespace}/jobs"


def _tenant(spec: JobSpec, account: str, user: str) -> Tenant:
    if spec.is_trusted:
        return Tenant("trusted")
    return Tenant("course", account) if account else Tenant("user", user)


class KubernetesBackend(SharedLogin):
    """`prefix` starts the name of each namespace, and tells two portals on one cluster apart.

    `reachable` are the private networks that jobs may call.
    """

    supports = KUBERNETES

    def __init__(
        self,
        endpoint: Endpoint,
        *,
        prefix: str = "portal",
        reachable: Collection[str] = (),
        max_minutes: int | None = None,
        autoscaling: bool = False,
        is_admin: Callable[[str], bool] | None = None,
    ) -> None:
        super().__init__(max_minutes, autoscaling, is_admin)
        self._api = Api(endpoint)
        self._prefix = namespaces.check_prefix(prefix)
        self.secrets = Secrets(self._api, self._prefix)
        self._reachable = reachable
        self._products: dict[str, str] = {}

    @staticmethod
    def describe(script: str, *, is_admin: bool) -> JobRequest:
        script, is_trusted = documents.normalise(script), False
        try:
            request = parse(script)
        except Refused:
            if not is_admin:
                raise
            request, is_trusted = parse(script, trusted=True), True
        is_benchmark = is_admin and request.gpus and "dcgmproftester" in script
        return JobRequest(
            script=script,
            name="".join(filter(str.isprintable, request.name)),
            account=request.account,
            partition=PARTITION,
            gpus={request.gpu_type: request.gpus} if request.gpus else {},
            cpus=min(math.ceil(request.cpus), MOST_CPUS) or None,
            memory_mib=request.memory_mib,
            seconds=request.time_limit_seconds,
            code_digest=request.code,
            secrets=request.secrets,
            purpose=Purpose.BENCHMARK if is_benchmark else Purpose.NONE,
            is_trusted=is_trusted,
        )

    def apply_quota(self, spec: JobSpec, *, as_user: str) -> None:
        if spec.quota:
            offered = (kind for entry in self._nodes() for kind in resources.node(entry, []).gpus)
            tenant, profiles = _tenant(spec, spec.account, as_user), set(filter(resources.is_slice, offered))
            namespaces.ensure(self._api, self._prefix, tenant, spec.quota, profiles, self._reachable)

    def dry_run(self, spec: JobSpec, *, as_user: str) -> timedelta | None:
        self._validate(spec, as_user, "dry run")
        return None

    def submit(self, spec: JobSpec, *, as_user: str, marker: str) -> str:
        job_id = number_for(as_user, marker)
        if earlier := self._record(job_id):
            if (earlier.note(manifest.USER), earlier.note(manifest.MARKER)) != (as_user, marker):
                raise Refused("Another job has the number that this one was given. Run it again.")
            return job_id
        namespace, job = self._validate(spec, as_user, marker)
        if spec.code:
            with safe_to_repeat():
                self._put_code(namespace, spec.code)
        with suppress(Exists):  # Another worker sent it just now.
            made = self._api.create(_jobs_in(namespace), job)
            if spec.code:
                with suppress(SchedulerError):  # The job runs all the same, and its code is merely left behind.
                    self._put_code(namespace, spec.code, made)
        return job_id

    def find(self, marker: str, *, as_user: str, since: datetime) -> list[JobStatus]:
        record = self._record(number_for(as_user, marker))
        return self._statuses([record]) if record and record.note(manifest.MARKER) == marker else []

    def queue(self) -> list[JobStatus]:
        """Return the portal's own jobs. Other pods show only in what the nodes have in use."""
        return [status for status in self._statuses(self._records()) if is_recent(status.ended_at)]

    def advance(self, queue: Sequence[JobStatus]) -> bool:
        """Stop each job whose pods together have run past its time limit, which Kubernetes gives each of them anew."""
        has_stopped = False
        for status in filter(may_be_overdue, queue):
            with suppress(SchedulerError):  # The next poll tries again.
                if (record := self._record(status.job_id)) and record.is_overdue:
                    self._end(record, manifest.OUT_OF_TIME)
                    has_stopped = True
        return has_stopped

    def history(self, job_ids: Sequence[str]) -> list[JobStatus]:
        wanted = set(job_ids)
        return self._statuses([record for record in self._records() if record.job_id in wanted])

    def ended_between(self, since: datetime, until: datetime) -> list[JobStatus] | None:
        return ended_within(self._statuses([record for record in self._records() if record.ending]), since, until)

    def nodes(self) -> list[Node]:
        by_node = defaultdict(list)
        unfinished = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
        for pod in self._api.items("/api/v1/pods", fieldSelector=unfinished):
            by_node[pod["spec"]["nodeName"]].append(pod)
        return [resources.node(entry, by_node[entry["metadata"]["name"]]) for entry in self._nodes()]

    def new_output(self, job_id: str, *, as_user: str, place: Json) -> Iterator[tuple[bytes, Json]]:
        record = self._record(job_id, as_user, "read its log")
        return logs.new_output(self._api, record.pods if record else [], place)

    def missing_rights(self) -> list[str]:
        return self._api.missing_rights()

    def events(self, job_id: str, *, as_user: str) -> list[Event]:
        """Return the job's events, which Kubernetes keeps for an hour."""
        if (record := self._record(job_id, as_user, "read its events")) is None:
            return []
        path = f"/api/v1/namespaces/{record.job['metadata']['namespace']}/events"
        found = [
            records.event(entry)
            for subject in [record.job, *record.pods]
            for entry in self._api.items(path, fieldSelector=f"involvedObject.uid={subject['metadata']['uid']}")
        ]
        return sorted(found, key=lambda event: int(event.at.timestamp()) if event.at else 0)

    def delete(self, job_id: str, *, as_user: str) -> None:
        """Delete a job that has ended. The cluster otherwise keeps it and its log for a week."""
        if record := self._record(job_id, as_user, "delete it"):
            if not record.ending:
                raise Refused("The job has not ended. Cancel it first.")
            self._api.delete(record.path)

    def _stop(self, job_id: str, owner: str | None) -> None:
        record = self._record(job_id, owner, "cancel it")
        if record and not record.ending:
            self._end(record, manifest.CANCELLED)

    def _end(self, record: Record, why: str) -> None:
        """End the job by a deadline that has passed, since deleting would take the record and the log with it."""
        running = [pod for pod in record.pods if pod["status"]["phase"] == "Running"]
        started_at = record.started_at
        notes = {why: datetime.now(UTC).isoformat(), manifest.STARTED: started_at and started_at.isoformat()}
        # The Job's own deadline removes its pods, so it serves only where none runs.
        spec = {"backoffLimit": 0} if running else {"activeDeadlineSeconds": 1}
        self._api.patch(record.path, {"metadata": {"annotations": notes}, "spec": spec})
        for pod in running:
            self._api.patch(records.pod_path(pod), {"spec": {"activeDeadlineSeconds": 1}})

    def _put_code(self, namespace: str, archive: bytes, job: Json | None = None) -> None:
        """Upload the code. Each Job that uses it becomes an owner, so Kubernetes removes it with the last of them."""
        body, manager = code.config_map(archive), "gpu-portal"
        if job:
            owner = {"apiVersion": "batch/v1", "kind": "Job", **{key: job["metadata"][key] for key in ("name", "uid")}}
            body["metadata"]["ownerReferences"], manager = [owner], f"gpu-portal-{owner['uid']}"
        self._api.apply(f"/api/v1/namespaces/{namespace}/configmaps/{body['metadata']['name']}", body, manager)

    def _validate(self, spec: JobSpec, user: str, marker: str) -> tuple[str, Json]:
        """Return the Job's namespace and the Job itself, once the portal and the API server have both passed it."""
        if spec.is_trusted and not self._is_admin(user):
            raise Refused("Only an admin can send a trusted job.", field="script")
        workload = manifest.read(spec.script, trusted=spec.is_trusted)
        workload = replace(workload, account=workload.account or spec.account)
        tenant = _tenant(spec, workload.account, user)
        namespace = tenant.namespace(self._prefix)
        for other in (name for name in workload.namespaces if name != namespace):
            message = f"The namespace {other[:100]} is not allowed: this job runs in {namespace}. Remove that line."
            raise Refused(message, field="script")
        seconds, job_id = self._time_limit(workload.seconds or spec.seconds), number_for(user, marker)
        job = manifest.job(workload, job_id=job_id, user=user, marker=marker, portal=self._prefix, seconds=seconds)
        pod = job["spec"]["template"]["spec"]
        if not self._autoscaling:
            self._require_a_node(pod)
        self.apply_quota(spec, as_user=user)
        namespaces.admit(self._api, namespace, tenant, user, resources.of_pod(pod, "limits"))
        with safe_to_repeat():  # Only a dry run was lost.
            self._api.create(_jobs_in(namespace), job, dry_run=True)
            self._dry_run_pod(namespace, job)
        return namespace, job

    def _dry_run_pod(self, namespace: str, job: Json) -> None:
        """Dry-run the pod, since admission judges pods, and a Job whose pod it refuses would wait for ever."""
        template = job["spec"]["template"]
        metadata = template["metadata"] | {"name": job["metadata"]["name"]}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
        for pause in (0.2, 1, None):
            try:
                self._api.create(f"/api/v1/namespaces/{namespace}/pods", pod, dry_run=True)
                return
            except QuotaFull:  # The last of the checks, and the Job will wait for room.
                return
            except Unavailable:  # A new namespace gets its service account a moment later.
                if pause is None:
                    raise
                time.sleep(pause)

    def _require_a_node(self, pod: Json) -> None:
        asked, selector = resources.of_pod(pod, "requests"), pod.get("nodeSelector") or {}
        others = {key: value for key, value in selector.items() if key != resources.PRODUCT}
        entries = [entry for entry in self._nodes() if others.items() <= resources.labels_of(entry).items()]
        if others and not entries:
            wanted = ", ".join(f"{key}={value}" for key, value in others.items())[:200]
            raise Refused(f"No node has the labels {wanted}. Change the nodeSelector.", field="nodelist")
        capacity.require_a_node(
            [node for entry in entries if (node := resources.node(entry, [])).state != "reserved"],
            gpus=resources.gpus_in(asked, resources.product_asked(pod)),
            cpus=float(asked["cpu"]),
            memory_mib=resources.mib(asked["memory"]),
            matches=resources.type_matches,
        )

    def _nodes(self) -> list[Json]:
        entries = list(self._api.items("/api/v1/nodes"))
        self._products |= {
            node["metadata"]["name"]: resources.labels_of(node).get(resources.PRODUCT, "") for node in entries
        }
        return entries

    def _record(self, job_id: str, owner: str | None = None, doing: str = "") -> Record | None:
        found = self._records(f",{manifest.ID}={job_id}") if is_number(job_id) else []
        if found and owner is not None:
            require_owner(found[0].note(manifest.USER), owner, doing)
        return found[0] if found else None

    def _records(self, narrower: str = "") -> list[Record]:
        """Read Jobs before pods, so that a Job that has ended is never seen with a pod from before its end."""
        selector = f"{manifest.PORTAL}={self._prefix}{narrower}"
        jobs = list(self._api.items("/apis/batch/v1/jobs", labelSelector=selector))
        pods = list(self._api.items("/api/v1/pods", labelSelector=selector)) if jobs else []
        by_job = defaultdict(list)
        for pod in sorted(pods, key=lambda item: item["metadata"]["creationTimestamp"]):
            for parent in pod["metadata"].get("ownerReferences", []):
                by_job[parent["uid"]].append(pod)
        found = (Record(job, by_job[job["metadata"]["uid"]]) for job in jobs)
        return [record for record in found if is_number(record.job_id)]

    def _statuses(self, found: list[Record]) -> list[JobStatus]:
        named = {pod["spec"].get("nodeName", "") for record in found for pod in record.pods}
        if unknown := named - {"", *self._products}:
            self._nodes()
            self._products |= dict.fromkeys(unknown - {*self._products}, "")  # These have left the cluster.
        obstacles = {}
        if any(not record.pods and not record.ending for record in found):
            failures = self._api.items("/api/v1/events", fieldSelector="reason=FailedCreate,involvedObject.kind=Job")
            in_order = sorted(failures, key=lambda event: event.get("lastTimestamp") or "")
            obstacles = {event["involvedObject"].get("uid"): event.get("message", "") for event in in_order}
        return [
            records.job_status(record, self._products, obstacles.get(record.job["metadata"]["uid"], ""))
            for record in found
        ]
