from collections import defaultdict

from django.apps.registry import Apps
from django.db import migrations, models
from django.db.models import F, Max, Min

INTERRUPTIONS = ("WAS_REQUEUED", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL")


def number_runs(apps: Apps, _editor: object) -> None:
    """The courses' sums were marked by the runs' keys, so those become their numbers.

    The sums themselves are made again by the periodic task, and the last term is read once more from accounting.
    """
    runs, ledgers = apps.get_model("clusters", "PastRun").objects, apps.get_model("courses", "Ledger").objects
    states = apps.get_model("clusters", "ClusterState").objects
    runs.update(number=F("pk"))
    for name, summed_to in ledgers.values_list("cluster", "summed_to"):
        states.update_or_create(name=name, defaults={"runs_numbered": summed_to})
    for name, last, oldest in runs.values_list("cluster").annotate(Max("pk"), Min("ended_at")).order_by():
        state = states.get_or_create(name=name)[0]
        state.runs_numbered = max(state.runs_numbered, last)
        state.corrected_from = oldest
        state.recheck_until = state.history_until if state.has_accounting else None
        state.save()


def mark_reruns(apps: Apps, _editor: object) -> None:
    runs = apps.get_model("clusters", "PastRun").objects
    interrupted = runs.filter(status__reason__in=INTERRUPTIONS).values("record_id")
    by_job = defaultdict(list)
    for row in runs.filter(record_id__in=interrupted).iterator():
        if row.status.get("started_at"):
            by_job[row.cluster, row.record_id, row.user].append((row.ended_at, row.pk, row.status.get("reason")))
    for found in by_job.values():
        found.sort()
        later = [key for (_end, key, _why), before in zip(found[1:], found, strict=False) if before[2] in INTERRUPTIONS]
        if later:
            runs.filter(pk__in=later).update(is_rerun=True)


class Migration(migrations.Migration):
    dependencies = [
        ("clusters", "0002_timetable"),
        ("courses", "0001_initial"),
        ("workloads", "0002_gpu_fraction"),
    ]

    operations = [
        migrations.RemoveField(model_name="clusterstate", name="leased_until"),
        migrations.RemoveField(model_name="clusterstate", name="calls_left"),
        migrations.RemoveField(model_name="clusterstate", name="calls_counted_at"),
        migrations.AddField(
            model_name="clusterstate",
            name="recheck_until",
            field=models.DateTimeField(help_text="The history before this is to be read once more.", null=True),
        ),
        migrations.AddField(
            model_name="clusterstate",
            name="runs_numbered",
            field=models.BigIntegerField(default=0, help_text="The highest number that a past run has been given."),
        ),
        migrations.AddField(
            model_name="clusterstate",
            name="corrected_from",
            field=models.DateTimeField(help_text="The stored sums are to be made again from here on.", null=True),
        ),
        migrations.AddField(
            model_name="clusterstate",
            name="corrected_at",
            field=models.DateTimeField(help_text="When a run that they hold was last corrected.", null=True),
        ),
        migrations.AddField(
            model_name="pastrun",
            name="number",
            field=models.BigIntegerField(
                help_text="Its place in the order in which runs are summed. Null while it is provisional.", null=True
            ),
        ),
        migrations.AddField(
            model_name="pastrun",
            name="is_rerun",
            field=models.BooleanField(default=False, help_text="Another run of the same job is counted as the job."),
        ),
        migrations.AddIndex(
            model_name="pastrun",
            index=models.Index(fields=["cluster", "number"], name="past_runs_by_number"),
        ),
        migrations.RunPython(number_runs, migrations.RunPython.noop),
        migrations.RunPython(mark_reruns, migrations.RunPython.noop),
    ]
