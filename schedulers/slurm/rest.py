"""Slurm through slurmrestd. It has no access to files, so folders and the login environment come from a shell."""

from collections.abc import Sequence
from dataclasses import replace

from schedulers.errors import OutcomeUnknown, Refused, SchedulerError, Unavailable, safe_to_repeat
from schedulers.https import Json
from schedulers.shell import Shell
from schedulers.slurm import cli_output, option_rules, prepare, records, refusals, rest_38, rest_output, script, usage
from schedulers.slurm.cli import SlurmCli
from schedulers.slurm.rest_client import NoSuchRoute, RestClient, describe
from schedulers.slurm.rest_job import describe_job
from schedulers.types import Catalog, JobSpec, JobStatus, Node, Partition, Usage

_ACCESS_DENIED = (2002, 2010)
_ALREADY_GONE = (2017, 2021)
_IDS_PER_CALL = 200
_DROPPED = "The cluster's REST interface dropped part of the request, so the job was withdrawn. Tell an admin."


class SlurmRest(SlurmCli):
    """Slurm's commands do what slurmrestd cannot, such as a dry run."""

    def __init__(self, client: RestClient, shell: Shell, *, poll_user: str) -> None:
        super().__init__(shell, poll_user=poll_user)
        self._client = client

    def submit(self, spec: JobSpec, *, as_user: str, marker: str) -> str:
        request = script.parse(spec.script)
        if request.unknown:  # Only sbatch can read them.
            return super().submit(spec, as_user=as_user, marker=marker)
        prepare.refuse_unsupported_options(request)
        folder, environment = self._login(spec, request, as_user)
        if "mail-type" in request and self._client.release(as_user) >= "25.05":  # Earlier, sbatch added them up.
            request = replace(request, mail_events=option_rules.mail_events(request.text("mail-type")))
        job = describe_job(request, marker=marker, submit_folder=folder, environment=environment)
        job |= {"account": spec.account} if spec.account else {}
        body = {"job": job | {"script": spec.script}}
        if self._is_38(as_user):
            body = rest_38.submission(request, job, spec.script)
        spec.before_handover()
        reply = self._client.call("POST", "slurm", "job/submit", user=as_user, json=body)
        errors = reply.get("errors", [])
        # A field that slurmrestd does not know earns, after 22.05, only a warning, and the job would run without it.
        dropped = [item for item in errors if "Unknown key" in item.get("description", "")]
        dropped += [item for item in reply.get("warnings", []) if "gnoring" in item.get("description", "")]
        if not reply.get("job_id"):
            if not errors:
                raise OutcomeUnknown("slurmrestd gave no job id.")
            refusal = self._refusal(errors, spec, as_user)
            raise Refused(_DROPPED, detail=describe(dropped)) if dropped and isinstance(refusal, Refused) else refusal
        # With an id the job is in the queue, as after sbatch. An error beside it only says why it must wait.
        job_id = str(reply["job_id"])
        if dropped:
            try:
                self.cancel(job_id, as_user=as_user)
            except Unavailable as error:
                raise OutcomeUnknown(str(error)) from error
            raise Refused(_DROPPED, detail=describe(dropped))
        spec.on_notice(reply.get("job_submit_user_msg") or "")
        return job_id

    def _refusal(self, errors: list[Json], spec: JobSpec, user: str) -> SchedulerError:
        """Explain a refusal. slurmrestd drops the words of a site's job_submit plugin, so a dry run asks for them."""
        if "Unspecified error" in describe(errors):
            try:
                self.dry_run(replace(spec, setup="", before_handover=lambda: None), as_user=user)
            except SchedulerError as error:
                if isinstance(error, Refused):
                    return error
        return refusals.classify(describe(errors))

    def _own_queue(self, user: str) -> list[JobStatus]:
        return [job for job in self._queue(user) if job.user == user]

    def _own_history(self, user: str, start: int, end: int) -> list[JobStatus] | None:
        if self._is_38(user):
            return super()._own_history(user, start, end)
        window = {"start_time": str(start), "end_time": str(end), "disable_truncate_usage_time": "true"}
        return self._history(user, users=user, **window)

    def cancel(self, job_id: str, *, as_user: str, if_waiting: bool = False) -> None:
        if if_waiting:  # Only scancel has this condition in every release.
            super().cancel(job_id, as_user=as_user, if_waiting=True)
            return
        reply = self._client.call("DELETE", "slurm", f"job/{job_id}", user=as_user)
        # A failure comes with HTTP 200, inside `status`.
        codes = {status.get("error", {}).get("code") for status in reply.get("status", [])}
        codes |= {error.get("error_number") for error in reply.get("errors", [])}
        if codes.intersection(_ACCESS_DENIED):
            raise Refused("Only the job's owner can cancel it.")
        if codes - {None, 0, *_ALREADY_GONE}:
            raise Unavailable(f"slurmrestd could not cancel the job: {reply.get('status') or reply['errors']}")

    def queue(self) -> list[JobStatus]:
        return self._queue(self._poll_user)

    def history(self, job_ids: Sequence[str]) -> list[JobStatus]:
        if self._is_38(self._poll_user):
            return super().history(job_ids)
        found: list[JobStatus] = []
        for start in range(0, len(job_ids), _IDS_PER_CALL):
            found += self._history(self._poll_user, step=job_ids[start : start + _IDS_PER_CALL]) or []
        return found

    def _ended(self, start: int, end: int) -> list[JobStatus] | None:
        if self._is_38(self._poll_user):
            return super()._ended(start, end)
        window = {"start_time": str(start), "end_time": str(end)}
        flags = dict.fromkeys(("skip_steps", "show_duplicates", "disable_truncate_usage_time"), "true")
        jobs = self._accounting("jobs", self._poll_user, state=records.ENDINGS, **window, **flags)
        return None if jobs is None else [rest_output.history_entry(job, ended=True) for job in jobs]

    def usage(self, record_ids: Sequence[str]) -> list[Usage]:
        if self._is_38(self._poll_user):
            return super().usage(record_ids)
        jobs = self._accounting("jobs", self._poll_user, step=record_ids) or []
        return usage.total(step for job in jobs for step in rest_output.steps(job))

    def nodes(self) -> list[Node]:
        """Read the nodes and, as sinfo does, the partitions, since slurmrestd's nodes lack their partitions' state."""
        entries = self._client.get("slurm", "nodes", user=self._poll_user)["nodes"]
        if self._is_38(self._poll_user):
            entries, partitions = map(rest_38.node, entries), self.partitions()
        else:
            partitions = [*map(rest_output.partition, self._partitions()["partitions"])]
        nodes = (rest_output.node(entry) for entry in entries if entry.get("name"))
        return records.with_partitions_down(nodes, {item.name for item in partitions if not item.starts_jobs})

    def catalog(self) -> Catalog:
        if self._is_38(self._poll_user):
            return super().catalog()
        reply = self._partitions()
        partitions = [rest_output.partition(entry) for entry in reply["partitions"]]
        associations = self._accounting("associations", self._poll_user, cluster=reply["meta"]["slurm"]["cluster"])
        reserved = self._client.get("slurm", "reservations", user=self._poll_user)["reservations"]
        catalog = replace(self._from_login_node(partitions), reservations=[*map(rest_output.reservation, reserved)])
        if associations is None:
            return replace(catalog, associations=[], enforces_associations=False, has_accounting=False)
        qos = {entry["name"]: rest_output.qos(entry) for entry in self._accounting("qos", self._poll_user) or []}
        people = [rest_output.association(entry) for entry in associations]
        # Only scontrol says whether associations are enforced. With none for any person, they cannot be.
        has_people = any(person.user not in ("", "root") for person in people) or "users" in catalog.hidden_from_poller
        enforced = catalog.enforces_associations and has_people
        return replace(catalog, associations=people, enforces_associations=enforced, qos=qos)

    def _partitions(self) -> Json:
        """List all partitions. Unlike jobs and nodes, those that the caller may not use must be asked for."""
        return self._client.get("slurm", "partitions", user=self._poll_user, flags="ALL")

    def _from_login_node(self, partitions: list[Partition]) -> Catalog:
        """Read the settings and default partition, which the REST API leaves out, if the login node has scontrol."""
        try:
            config = self.config()
            if not any(item.is_default for item in partitions):
                default = {item.name for item in self.partitions() if item.is_default}
                partitions = [replace(item, is_default=item.name in default) for item in partitions]
        except SchedulerError:
            return Catalog(partitions=partitions)
        catalog = cli_output.with_partitions(config, partitions)
        try:
            return self._with_privacy(catalog) if catalog.has_accounting else catalog
        except SchedulerError:
            return replace(catalog, is_history_private=True)

    def _settings(self) -> Catalog:
        try:
            return super()._settings()
        except SchedulerError:
            return Catalog()

    def _login(self, spec: JobSpec, request: script.Request, user: str) -> tuple[str, dict[str, str]]:
        """Return the folder and the environment that sbatch would pass on from the user's login shell."""
        command = (
            f"{prepare.CLEAN_ENVIRONMENT}{prepare.enter_folder(spec, request)}printf '%s\\0' \"$(pwd -P)\"; env -0"
        )
        with safe_to_repeat():  # Nothing has been submitted yet.
            result = self.shell.run(command, as_user=user, login=True)
        prepare.check_folder(result)
        folder, *variables = result.text.split("\0")
        return folder, {name: value for name, _, value in (pair.partition("=") for pair in variables) if name}

    def _queue(self, user: str) -> list[JobStatus]:
        jobs = self._client.get("slurm", "jobs", user=user)["jobs"]
        if self._is_38(user):
            jobs = map(rest_38.queue_entry, jobs)
        return [rest_output.queue_entry(job) for job in jobs]

    def _history(self, user: str, **filters: str | Sequence[str]) -> list[JobStatus] | None:
        jobs = self._accounting("jobs", user, skip_steps="true", show_duplicates="true", **filters)
        return None if jobs is None else [rest_output.history_entry(job) for job in jobs]

    def _accounting(self, path: str, user: str, **filters: str | Sequence[str]) -> list[Json] | None:
        """Return the entries, or None where the cluster has no accounting."""
        try:
            entries: list[Json] = self._client.get("slurmdb", path, user=user, **filters)[path]
        except NoSuchRoute:
            return None
        return entries

    def _is_38(self, user: str) -> bool:
        """Tell whether this is v0.0.38. Its exit codes are all 0, so past jobs and limits come from the login node."""
        return self._client.version(user) == rest_38.VERSION
