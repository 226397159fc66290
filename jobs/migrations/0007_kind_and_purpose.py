"""Stores what earlier releases worked out from a job's text or its cluster each time."""

import re

from django.apps.registry import Apps
from django.conf import settings
from django.db import migrations, models

SESSION = "exec python3 ~/.gpu-portal/agent.pyz --app="
SAMPLER = "(python3 ~/.gpu-portal/sampler.py $$ >/dev/null 2>&1 &)"


def fill(apps: Apps, _editor: object) -> None:
    jobs = apps.get_model("jobs", "Job").objects
    transports = {cluster.name: cluster.transport for cluster in settings.SITE.clusters}
    for name, transport in transports.items():
        if transport in ("ray", "kubernetes"):
            jobs.filter(cluster=name).exclude(script__startswith="#!").update(kind=transport)
    # Of a cluster that has left the site file, only the text can tell.
    documents = jobs.exclude(cluster__in=transports).exclude(script__startswith="#!").exclude(script="")
    documents.update(kind="ray")
    documents.filter(script__contains="apiVersion").update(kind="kubernetes")

    jobs.filter(kind="slurm", script__contains=SESSION).update(purpose="session")
    jobs.filter(kind="slurm", script__contains=SAMPLER).update(is_sampled=True)
    uploads = apps.get_model("workloads", "Code").objects
    for job in jobs.exclude(kind="slurm").filter(remote_id="", state__in=("new", "submitting", "unknown")):
        if upload := uploads.filter(
            owner=job.owner_id, digest__in=re.findall("[0-9a-f]{40}", job.script)[:100]
        ).first():
            jobs.filter(pk=job.pk).update(code_digest=upload.digest)


class Migration(migrations.Migration):
    dependencies = [("jobs", "0006_default_account"), ("workloads", "0001_initial")]

    operations = [
        migrations.AddField(
            model_name="job",
            name="kind",
            field=models.CharField(default="slurm", help_text="The language of its script.", max_length=16),
        ),
        migrations.AddField(
            model_name="job",
            name="purpose",
            field=models.CharField(blank=True, help_text="Set for a session or a benchmark.", max_length=16),
        ),
        migrations.AddField(
            model_name="job",
            name="is_sampled",
            field=models.BooleanField(default=False, help_text="It records its own use of GPUs, CPUs and memory."),
        ),
        migrations.AddField(
            model_name="job",
            name="code_digest",
            field=models.CharField(blank=True, help_text="Of the upload that is sent with it.", max_length=40),
        ),
        migrations.AddIndex(model_name="job", index=models.Index(fields=["purpose"], name="jobs_by_purpose")),
        migrations.RunPython(fill, migrations.RunPython.noop),
    ]
