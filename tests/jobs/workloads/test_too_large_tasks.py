"""A Ray job whose code asks for more than the job holds ends with a diagnosis, long before its time limit."""

from contextlib import suppress

from jobs.models import Job
from jobs.workloads import log_reading
from tests.jobs.workloads.test_grants import run
from tests.support import eventually

PROGRAMS = {
    "task": "ray.get(ray.remote(num_gpus=1)(lambda: 1).remote())",
    "group": "ray.get(ray.util.placement_group([{'CPU': 1}] * 2).ready())",
    # Its second group fits the job, and waits for longer than a group that does not fit may.
    "turns": (
        "first, second = (ray.util.placement_group([{'CPU': 1}]) for _ in range(2)); "
        "ray.wait([first.ready(), second.ready()], num_returns=2, timeout=41)"
    ),
}


def test_what_can_never_fit_ends_its_job_and_what_waits_its_turn_does_not(app, ray):
    app.use_clusters(ray.site_text())
    jobs = {
        name: run(app, app.user("alice"), command=["python", "-c", f"import ray; ray.init(); {code}"], cpus=1, gpus=0)
        for name, code in PROGRAMS.items()
    }
    ended = Job.objects.filter(ended_at__isnull=False, examine_at=None)
    with suppress(AssertionError):  # The lines below say which job is left, and what it wrote.
        eventually(lambda: app.tick() or ended.count() == len(jobs), 240)
    for job in jobs.values():
        job.refresh_from_db()
    written = {name: log_reading.read_as_worker(job, 0, 4000) for name, job in jobs.items()}
    states = {name: (job.state, job.examine_at) for name, job in jobs.items()}
    assert states == {"task": ("failed", None), "group": ("failed", None), "turns": ("completed", None)}, written
    for name, evidence in {"task": "GPU: 1", "group": "asks for 2 CPUs, and the job has 1"}.items():
        assert jobs[name].diagnosis["cause"] == "ray-task-too-large"
        assert evidence in jobs[name].diagnosis["evidence"][-1]
