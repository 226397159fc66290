"""Records the history of a job, which its page and its owner's webhooks show."""

from typing import Any

from jobs.models import Job, JobEvent
from jobs.webhooks import sending


def record_event(job: Job, kind: str, **details: Any) -> None:
    event = JobEvent.objects.create(job=job, kind=kind, **details)
    if not job.from_shell:
        sending.queue_deliveries(event)
