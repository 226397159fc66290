"""Release 0.1.0 kept a Ray job's part of a GPU in its record's comment."""

from importlib import import_module

from django.apps import apps
from django.utils import timezone

from clusters import snapshots
from clusters.models import PastRun, QueueEntry
from jobs.models import Job
from schedulers.types import JobStatus, State

RAYS, SLURMS = "123456789012", "7"


def test_a_stored_share_moves_to_its_field_and_a_slurm_users_comment_does_not(app):
    for number in (RAYS, SLURMS):
        status = JobStatus(number, number, "a", "alice", State.COMPLETED, comment="gpu-portal:1f gpu_share=0.2500")
        columns = snapshots.columns(app.cluster, status)
        del columns["status"]["gpu_fraction"]
        PastRun.objects.create(**columns, key=number, ended_at=timezone.now())
        QueueEntry.objects.create(**columns, priority=0, folded=1)
        Job.objects.create(owner=app.user("alice"), request_key=number, remote_id=number, records=[columns["status"]])
    import_module("jobs.workloads.migrations.0002_gpu_fraction").move_fractions(apps, None)
    for number, expected in {RAYS: (0.25, "gpu-portal:1f"), SLURMS: (1, "gpu-portal:1f gpu_share=0.2500")}.items():
        rows = (model.objects.get(record_id=number) for model in (PastRun, QueueEntry))
        found = [
            *Job.objects.get(remote_id=number).statuses,
            *(snapshots.STATUS.validate_python(e.status) for e in rows),
        ]
        assert [(each.gpu_fraction, each.comment) for each in found] == [expected] * 3
