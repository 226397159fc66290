"""Fills the new columns of the jobs that release 0.1.0 stored: a part of a GPU, and an array's longest task.

That release read the output of only one task of an array, which a note now says.
"""

import re
from datetime import datetime
from typing import Any

from django.apps.registry import Apps
from django.db import migrations


def _longest_task(records: list[dict[str, Any]], started_at: datetime | None) -> dict[str, Any]:
    spans = [
        (datetime.fromisoformat(each["started_at"]), datetime.fromisoformat(each["ended_at"]))
        for each in records
        if each.get("started_at") and each.get("ended_at")
    ]
    if not (spans and started_at):
        return {}
    start, end = max(spans, key=lambda span: span[1] - span[0])
    return {"uncounted_seconds": (start - started_at).total_seconds(), "clock_stopped_at": end}


def fill(apps: Apps, _editor: object) -> None:
    jobs = apps.get_model("jobs", "Job").objects
    arrays = jobs.exclude(task_counts={}).filter(started_at__isnull=False, ended_at__isnull=False)
    for key, records, started_at in arrays.values_list("pk", "records", "started_at").iterator():
        jobs.filter(pk=key).update(**_longest_task(records, started_at))
    examined = arrays.filter(state="completed", examine_at=None, note="").exclude(task_counts={"completed": 1})
    examined.update(note="The output of only one of its runs was checked for errors.")
    # Ray's ids have 12 digits. The part is in the record's comment until another app's migration has moved it.
    for key, records in jobs.filter(remote_id__regex=r"^[0-9]{12}$").values_list("pk", "records").iterator():
        for record in records:
            stated = re.search(r" gpu_share=(0\.[0-9]+)$", record.get("comment", ""))
            jobs.filter(pk=key).update(gpu_fraction=float(stated[1]) if stated else record.get("gpu_fraction", 1))


class Migration(migrations.Migration):
    dependencies = [("jobs", "0002_truthful_reports")]
    operations = [migrations.RunPython(fill, migrations.RunPython.noop)]
