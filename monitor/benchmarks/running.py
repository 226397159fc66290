"""Start benchmark jobs, by hand or when they are due, and store what they measured."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from statistics import median
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from accounts import people
from accounts.models import User
from accounts.notices import notify
from clusters import polling
from clusters.site import Cluster
from core import live
from core.live import topics
from jobs import logs, submission
from jobs.choices import Choices
from jobs.models import Job
from monitor.benchmarks import parsing
from monitor.benchmarks.models import Result, Run, Schedule
from schedulers.errors import Refused
from schedulers.slurm.render import Recipe, render
from schedulers.types import LIVE_STATES, Purpose

EVERY_NODE = "*"
MAX_JOBS = 100
SUITES = {
    "torch": _("The portal's own, with torch"),
    "nbody": "CUDA nbody",
    "dcgm": "dcgmproftester",
    "memtest": "memtestG80",
}
_NAME_THE_GPU = "nvidia-smi --query-gpu=name,driver_version --format=csv,noheader | sed 's/^/BENCH-GPU /'\n"
_TOOLS = {
    "nbody": "for round in 1 2 3; do nbody -benchmark -numbodies=262144 || exit; done",
    "dcgm": '"$(compgen -c dcgmproftester | sort -V | tail -n 1 | grep . || echo dcgmproftester)"'
    " --no-dcgm-validation -t 1004 -d 30",
    "memtest": "memtestG80 1024 5",
}
_FIND_TORCH = """if ! python3 -c "import torch" 2>/dev/null; then
  mkdir -p ~/venvs/torch && cd ~/venvs/torch || exit
  flock . sh -c '[ -x bin/pip -a -f bin/activate ] || python3 -m venv .; bin/pip install --quiet torch numpy' || exit
  source bin/activate && cd "$OLDPWD" || exit
fi
"""


def start(user: User, cluster: Cluster, plan: Mapping[str, Any], key: str) -> list[Run]:
    """Submit a `plan`, which has suite, gpu, node, modules and environment. The same `key` gives the same runs."""
    if not cluster.supports.batch_scripts:
        raise Refused(gettext("The suites are batch jobs, which this cluster does not take."))
    choices = Choices(user, {"cluster": cluster.name, "gpu": plan["gpu"]}, minutes=30)
    if choices.offer is None or choices.gpu != plan["gpu"] or choices.partition is None:
        raise Refused(gettext("That GPU type is not open to you."), field="gpu")
    usable = [node.name for node in choices.nodes if node.usable]
    nodes = usable if plan["node"] == EVERY_NODE else [plan["node"]]
    if len(nodes) > MAX_JOBS or not set(nodes) <= {"", *(node.name for node in choices.nodes)}:
        raise Refused(
            gettext("Choose a node that has this GPU type. “Every node” takes up to %d.") % MAX_JOBS, field="node"
        )
    own = f"{_FIND_TORCH}python3 - <<'PYTHON'\n{Path(__file__).with_name('suite.py').read_text()}PYTHON"
    environment, runs = plan["environment"], []
    for node in nodes:
        recipe = Recipe(
            command=own if plan["suite"] == "torch" else _NAME_THE_GPU + _TOOLS[plan["suite"]],
            name=f"benchmark-{plan['suite']}",
            partition=choices.partition.name,
            account=choices.account,
            gpu_type=choices.gres_type,
            gpus=1,
            cpus=min(2, choices.most_cpus or 2),
            memory_mib=min(8192, choices.most_memory_mib or 8192),
            minutes=min(30, choices.limits.minutes or 30),
            nodelist=node,
            stdout="%x-%j.out",
            modules=tuple(plan["modules"].split()),
            conda="" if "/" in environment else environment,
            venv=environment if "/" in environment else "",
        )
        script = render(recipe)
        with transaction.atomic():
            job = submission.request_job(user=user, cluster_name=cluster.name, script=script, key=f"{key}\0{script}")
            known = {
                "cluster": cluster.name,
                "gpu_type": choices.offer.stock.type.slurm_name,
                "node": node,
                "plan": plan,
            }
            runs.append(Run.objects.get_or_create(job=job, defaults=known)[0])
    live.announce(topics.benchmarks(cluster.name))
    return runs


def start_due() -> None:
    now = timezone.now()
    for schedule in Schedule.objects.filter(due_at__lte=now).select_related("owner"):
        if not Schedule.objects.filter(pk=schedule.pk, due_at=schedule.due_at).update(
            due_at=now + timedelta(days=schedule.every_days)
        ):
            continue
        try:
            cluster = people.cluster_for(schedule.owner, schedule.cluster)
            if cluster is None or not schedule.owner.is_admin:
                raise Refused(gettext("You are no longer an admin of this cluster."))
            start(schedule.owner, cluster, schedule.plan, f"schedule:{schedule.pk}:{schedule.due_at}")
        except Refused as error:
            notify(schedule.owner, gettext("A scheduled benchmark did not start"), str(error), path="/benchmarks/")


def adopt() -> None:
    """Make a run of each job that is a benchmark though it was sent as any other, as an admin's dcgmproftester is."""
    for job in Job.objects.filter(purpose=Purpose.BENCHMARK, run=None).for_lists():
        Run.objects.get_or_create(job=job, defaults={"cluster": job.cluster, "gpu_type": next(iter(job.gpus), "")})
        live.announce(topics.benchmarks(job.cluster))


def collect() -> None:
    adopt()
    for run in Run.objects.filter(is_read=False).exclude(job__state__in=LIVE_STATES).select_related("job"):
        job, cluster = run.job, settings.SITE.cluster(run.cluster)
        if job is None or cluster is None:
            continue
        with polling.log_scheduler_errors(cluster):
            log, chunk = logs.logs_of(job).get("stdout"), None
            with suppress(Refused):
                chunk = log and log.read_as_worker(cluster, 0, parsing.MAX_BYTES)
            found = parsing.read(chunk.data.decode(errors="replace") if chunk else "")
            # A shared file system can be slow to show a job's last lines.
            if found.values or timezone.now() - (job.ended_at or job.created_at) > timedelta(seconds=30):
                run.node, run.measured_at = job.nodes or run.node, job.ended_at or job.created_at
                if job.purpose == Purpose.BENCHMARK:  # Its YAML may have left the type to the scheduler.
                    run.gpu_type = next(iter(job.gpus), run.gpu_type)
                store(run, found)


@transaction.atomic
def store(run: Run, found: parsing.Reading) -> None:
    if run.pk and not Run.objects.filter(pk=run.pk, is_read=False).update(is_read=True):
        return
    run.is_read, run.device, run.on_gpu = True, found.device, found.on_gpu
    run.driver, run.versions = found.driver, found.versions
    run.save()
    live.announce(topics.benchmarks(run.cluster))
    Result.objects.bulk_create(
        Result(
            run=run,
            metric=metric,
            median=median(values),
            low=min(values),
            high=max(values),
            repeats=len(values),
            is_correct=found.correct.get(metric),
        )
        for metric, values in found.values.items()
    )
