"""Release 0.1.0 stored neither a job's kind nor its purpose."""

from importlib import import_module

from django.apps import apps

from clusters.site import Cluster
from jobs.models import Job
from jobs.workloads.models import Code
from schedulers.slurm.render import SAMPLER, SESSION

DIGEST = "ab" * 20
STORED = {
    ("trial", f"#!/bin/bash\n{SAMPLER}\n{SESSION}jupyter http\n"): ("slurm", "session", True, ""),
    ("trial", ""): ("slurm", "", False, ""),
    ("rays", f"entrypoint: echo apiVersion {DIGEST}"): ("ray", "", False, DIGEST),
    ("pods", ""): ("kubernetes", "", False, ""),
    ("gone", "#!/bin/bash\necho apiVersion\n"): ("slurm", "", False, ""),
    ("gone", f"entrypoint: echo {SESSION}"): ("ray", "", False, ""),
    ("gone", "apiVersion: v1\nkind: Pod"): ("kubernetes", "", False, ""),
}


def test_stored_jobs_get_their_kind_also_if_their_cluster_has_gone(app, settings):
    transports = {"trial": "local", "rays": "ray", "pods": "kubernetes"}
    clusters = [Cluster.model_construct(name=name, transport=transport) for name, transport in transports.items()]
    owner = app.user("alice")
    settings.SITE = settings.SITE.model_copy(update={"clusters": clusters})
    Code.objects.create(owner=owner, digest=DIGEST, archive=b"", size=0)
    for key, (cluster, script) in enumerate(STORED):
        Job.objects.create(owner=owner, request_key=key, cluster=cluster, script=script)
    import_module("jobs.migrations.0007_kind_and_purpose").fill(apps, None)
    rows = Job.objects.values_list("cluster", "script", "kind", "purpose", "is_sampled", "code_digest")
    assert {row[:2]: row[2:] for row in rows} == STORED
