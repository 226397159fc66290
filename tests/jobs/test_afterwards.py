"""Diagnosis, retries, sweeps and efficiency, on jobs that really ran."""

from datetime import timedelta

from django.core.cache import cache
from django.urls import reverse

from jobs import efficiency, retrying
from jobs.forms import DEFAULTS
from jobs.models import Job
from tests.support import eventually

GPU_FULL = "#SBATCH --gres=gpu:{}\necho 'torch.OutOfMemoryError: CUDA out of memory.' >&2; exit 1"


def examined(app, job, *states):
    app.until(job, *states)
    return eventually(lambda: app.tick() or Job.objects.filter(pk=job.pk, examine_at=None).first())


def followed(response):
    return Job.objects.get(pk=response.url.split("/")[2])


def test_the_cause_is_on_the_page_in_the_api_and_in_the_one_mail(app, alice, mailoutbox):
    job = examined(app, app.request("#SBATCH --mail-type=FAIL -e err\npython3 -c 'import absent'"), "failed")
    [mail] = mailoutbox
    for text in (mail.body, alice.get(job.get_absolute_url()).text):
        assert ("A Python package is not installed" in text, "No module named" in text) == (True, True)
    assert app.api("alice").get(f"/api/v1/jobs/{job.pk}").json()["diagnosis"]["cause"] == "python-module-missing"


def test_a_healthy_job_is_not_blamed_but_a_hidden_failure_is_shown(app, alice):
    healthy, hidden = app.request("echo 'WARNING: No such file or directory'"), app.request("nonsense\necho finished")
    assert examined(app, healthy, "completed").diagnosis is None
    assert examined(app, hidden, "completed").diagnosis["cause"] == "command-not-found"
    assert "exit code 0, but its output shows an error" in alice.get(hidden.get_absolute_url()).text


def test_a_full_gpu_is_retried_on_the_next_larger(app, lab):
    app.use(lab.site())
    alice = app.browser("alice")
    job, steps = app.request("#SBATCH -p gpu-gen\n" + GPU_FULL.format("gtx1080ti:1")), []
    while retrying.corrected(job := examined(app, job, "failed")):
        steps += job.gpus
        job = followed(alice.post(f"/jobs/{job.pk}/again/", {"how": "corrected"}))
    assert [*steps, *job.gpus] == ["gtx1080ti", "1g.24gb", "a100"]
    assert "no longer possible" in alice.post(f"/jobs/{job.pk}/again/", {"how": "corrected"}, follow=True).text


def test_a_sweep_is_one_row_and_only_its_failed_runs_go_again(app, anywhere):
    command = 'echo "$lr/$net"; [[ $lr == 1 || $net != "a b" ]] || rm tried$lr 2>&- || { touch tried$lr; exit 1; }'
    fields = DEFAULTS | {"command": command, "grid": 'lr = 1..3\nnet = "a b", $(c)', "at_once": "4", "gpu": "none"}
    job = examined(app, followed(anywhere.post("/jobs/new/", fields)), "failed")
    assert "4 completed" in anywhere.get("/jobs/").text
    failed = [(each.index, each.values) for each in retrying.tasks(job) if each.state == "failed"]
    assert failed == [(2, [("lr", "2"), ("net", "a b")]), (4, [("lr", "3"), ("net", "a b")])]
    assert "3/$(c)" in anywhere.get(f"/jobs/{job.pk}/log/stdout/?task=5").text
    again = examined(app, followed(anywhere.post(f"/jobs/{job.pk}/again/", {"how": "failed"})), "completed")
    assert ("--array=2,4%4\n" in again.script, again.task_counts) == (True, {"completed": 2})
    too_many = anywhere.post("/jobs/new/", fields | {"grid": "a = 1..1002"})
    assert f"{101 if app.cluster.transport == 'local' else 1001} runs" in too_many.text


def test_a_job_starts_after_another_and_usage_is_read(app, anywhere):
    hold = "python3 -c 'import time; x = bytearray(b\"x\") * 2**27\nwhile time.process_time() < 2: pass\ntime.sleep(4)'"
    first = app.until(app.request(f"#SBATCH -c 4 --mem=8G -t 2:00:00\n{hold}"), "running")
    second = followed(anywhere.post("/jobs/new/", DEFAULTS | {"command": "true", "after": first.remote_id}))
    eventually(lambda: app.tick() or Job.objects.filter(pk=second.pk, reason="Dependency"))
    if app.cluster.transport != "local":
        eventually(lambda: "MB of 8 GB" in live_reading(anywhere, first))
    second = app.until(second, "completed")
    first = eventually(lambda: app.tick() or Job.objects.filter(pk=first.pk, usage__isnull=False).first())
    assert second.started_at >= first.ended_at
    assert "--dependency" not in retrying.unchanged(second)
    [used] = first.usage
    assert (1.9 < used["cpu_seconds"] < 4, 128 <= used["peak_mib"] < 200) == (True, True), used
    assert efficiency.report(first).advice == []  # Too short to judge by.


def live_reading(client, job):
    cache.clear()  # Forgets the rate limit.
    return client.post(f"/jobs/{job.pk}/usage/").text


def test_a_smaller_request_is_offered_for_next_time(app, alice):
    job = examined(app, app.request("#SBATCH -c 8 --mem=64G -t 1-0\ntrue"), "completed")
    job.records[0]["ended_at"] = (job.started_at + timedelta(hours=1)).isoformat()
    job.usage = [{"record_id": job.remote_id, "cpu_seconds": 1.5 * 3600, "peak_mib": 3000}]
    job.save()
    assert "try CPU cores: 2, memory: 4 GB, time: 1 h 30 min" in alice.get(job.get_absolute_url()).text
    assert (
        "#SBATCH --cpus-per-task=2 --mem=4G --time=01:30:00\n"
        in alice.get(f"/jobs/new/?from={job.pk}&resized=1").context["script"]
    )


def test_a_waiting_job_knows_its_place(app, lab):
    app.use(lab.site())
    for options in ("", "--hold", "", "-p cpu --gres=none --exclusive"):
        lab.run(f"sbatch -p a100 --gres=gpu:4 {options} -o /dev/null --wrap 'sleep 99'", "bob")
    job = app.request("#SBATCH -p a100 --gres=gpu:4\ntrue")
    eventually(lambda: app.tick() or Job.objects.filter(pk=job.pk, place=2))
    assert 'id="place">2<' in app.browser("alice").get(job.get_absolute_url()).text


def test_the_runs_that_a_cancel_kept_from_starting_can_go_again(app, anywhere):
    job = app.until(app.request("#SBATCH -a 0-5%1 -o /dev/null\nsleep 60"), "running")
    anywhere.post(f"/jobs/{job.pk}/cancel/")
    job = app.until(job, "cancelled")
    assert "--array=0,1,2,3,4,5%1" in retrying.failed_tasks(job).script
    assert retrying.failed_tasks(job).label == "Run the unfinished ones again (6)"


def test_a_run_that_was_stopped_on_purpose_is_no_failed_one(app, alice):
    job = app.request("#SBATCH -a 0-1 --mem=100M\n((SLURM_ARRAY_TASK_ID)) || exit 1; sleep 60")
    eventually(lambda: app.tick() or Job.objects.get().task_counts == {"failed": 1, "running": 1})
    alice.post(f"/jobs/{job.pk}/stop-run/", {"task": "1"})
    job = examined(app, job, "failed")
    assert "Run the failed ones again (1)" in alice.get(job.get_absolute_url()).text
    assert "--array=0 " in followed(alice.post(f"/jobs/{job.pk}/again/", {"how": "failed"})).script


def test_a_waiting_job_that_can_only_get_a_slice_says_so(app, lab):
    app.use(lab.site())
    alice = app.browser("alice")
    for place, words in (("", "1 × 24 GB slice"), ("-p a100", "1 × A100"), ("-p gpu-gen", "1 × GPU")):
        job = app.until(app.request(f"#SBATCH --gres=gpu:1 --begin=now+1hour {place}\ntrue"), "queued")
        app.tick()
        for path in (job.get_absolute_url(), "/jobs/", reverse("monitor:queue")):
            assert words in alice.get(path).text, path
