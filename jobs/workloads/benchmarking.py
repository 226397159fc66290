"""An admin's dcgmproftester on Kubernetes becomes a run on the benchmark page, however it was sent."""

from typing import Any

from jobs.models import Job
from monitor.benchmarks.models import Run


def adopt(job: Job, **_more: Any) -> None:
    if job.config and job.config.kubernetes and job.gpus and job.owner.is_admin and "dcgmproftester" in job.script:
        Run.objects.create(job=job, cluster=job.cluster, gpu_type=next(iter(job.gpus)))
