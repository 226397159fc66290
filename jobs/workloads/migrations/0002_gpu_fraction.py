"""Release 0.1.0 kept a Ray job's part of a GPU at the end of its record's comment. It moves to a field of its own."""

import re
from typing import Any

from django.apps.registry import Apps
from django.db import migrations

_SHARE = re.compile(r" gpu_share=(0\.[0-9]+)$")


def _move(status: dict[str, Any]) -> bool:
    """Returns whether it changed the record. Ray's ids have 12 digits. On Slurm, users write the comment."""
    found = _SHARE.search(status.get("comment", ""))
    if not found or len(status["record_id"]) != 12:
        return False
    status.update(gpu_fraction=float(found[1]), comment=status["comment"][: found.start()])
    return True


def move_fractions(apps: Apps, _editor: object) -> None:
    jobs = apps.get_model("jobs", "Job").objects
    for key, records in jobs.filter(remote_id__regex=r"^[0-9]{12}$").values_list("pk", "records").iterator():
        if sum(map(_move, records)):
            jobs.filter(pk=key).update(records=records)
    for name in ("PastRun", "QueueEntry"):
        rows = apps.get_model("clusters", name).objects
        for key, status in rows.filter(record_id__gte=10**11).values_list("pk", "status").iterator():
            if _move(status):
                rows.filter(pk=key).update(status=status)


class Migration(migrations.Migration):
    dependencies = [("workloads", "0001_initial"), ("jobs", "0001_initial"), ("clusters", "0001_initial")]
    operations = [migrations.RunPython(move_fractions)]
