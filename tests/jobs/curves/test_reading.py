"""The portal reads real jobs' metrics, tells their owners, and compares their runs."""

import csv
import io
import time
from dataclasses import replace
from datetime import timedelta
from itertools import count
from types import SimpleNamespace

import pytest
from django.utils import timezone

from accounts.models import Notice
from jobs import summary
from jobs.curves import alerts, authors, reading, remote, sources, watching
from jobs.curves.models import RunCurves, Watch
from jobs.models import Job
from jobs.workloads import log_store
from jobs.workloads.models import LogCopy
from schedulers.slurm import legs, render
from schedulers.types import JobStatus, State
from tests.support import ROOT, eventually


def read_now(app):
    Watch.objects.exclude(due_at=None).update(due_at=timezone.now())
    watching.queue_due()
    app.work()


def ended(app, job):
    eventually(lambda: app.tick() or Job.objects.filter(pk=job.pk, ended_at__isnull=False, examine_at=None).exists())
    read_now(app)


def curves(app, job, task=""):
    return app.api("alice").get(f"/api/v1/jobs/{job.pk}/curves?task={task}").json()


def stored(app, folder, *runs, script="", user="alice", **fields):
    """A job that the trial does not run. Each of its runs is a state, and the text of its log."""
    now, number = timezone.now(), 1000 * (Job.objects.count() + 1)
    records = []
    for index, (state, text) in enumerate(runs):
        task = str(index) if len(runs) > 1 else ""
        (folder / f"slurm-{number}{'_' * bool(task)}{task}.out").write_text(text)
        times = {"started_at": now - timedelta(minutes=5), "ended_at": now if State(state).is_final else None}
        status = JobStatus(str(number), str(number + index), "j", user, State(state), task, folder=str(folder), **times)
        records.append(replace(status, time_limit_minutes=10))
    state, summed = summary.summarise(records)
    script = f"#!/bin/bash\n{'#SBATCH --array=0-9' * (len(runs) > 1)}\n{script}"
    named = {"owner": app.user(user), "login": user, "cluster": app.cluster.name, "request_key": number, "name": "j"}
    return Job.objects.create(
        **named, state=state, script=script, submitted_at=now - timedelta(minutes=6), **summed | fields
    )


def test_a_six_run_sweep_names_its_best_setting_with_no_change_to_its_code(app, lab):
    app.use(lab.site())
    alice = app.browser("alice")
    app.tick()
    alice.post("/jobs/new/", alice.get("/jobs/new/?template=sweep").context["form"].typed())
    ended(app, job := Job.objects.get())
    assert "embedded=1" in alice.get(job.get_absolute_url()).text
    page = alice.get(f"/jobs/compare/?job={job.pk}")
    # The template descends from a random start, and seed 1 starts 10.3 from the minimum, seed 2 only 6.1.
    assert "Best: lr = 0.1, seed = 2, " in page.text
    sheet = list(csv.DictReader(io.StringIO(alice.get(f"/jobs/compare/?job={job.pk}&format=csv").text[1:])))
    assert [row["lr"] for row in sheet] == ["0.1", "0.1", "0.01", "0.01", "0.001", "0.001"]
    assert [row["best"] for row in sheet] == ["yes", "", "", "", "", ""]
    worst = app.api("alice").get(f"/api/v1/comparison?job={job.pk}&goal=max").json()
    assert (worst["is_complete"], worst["runs"][0]["settings"]) == (True, {"lr": "0.001", "seed": "1"})


@pytest.mark.parametrize("anywhere", ["trial", "ssh"], indirect=True)
def test_a_poor_run_is_reported_and_stopped_while_the_other_goes_on(app, anywhere):
    body = """#SBATCH --array=0-1 -t 5 --mem=100M
    out=curves-$SLURM_ARRAY_JOB_ID/run_$SLURM_ARRAY_TASK_ID; mkdir -p $out
    printf 'step,acc\\n1,0.%s\\n2,0.9\\n' $SLURM_ARRAY_TASK_ID >$out/metrics.csv
    echo step 1 loss 0.5; [[ $SLURM_ARRAY_TASK_ID = 0 ]] && echo step 2 loss 0.25 || echo step 2 loss nan
    sleep 100"""
    job = app.until(app.request(body), "running")
    Job.objects.update(submitted_at=timezone.now() + timedelta(seconds=5))  # As when sbatch answers after the start.

    def has_all():
        app.tick()
        for row in RunCurves.objects.all():
            RunCurves.objects.filter(pk=row.pk).update(state=row.state | {"searched_at": 0})
        read_now(app)
        return [len(row.results) for row in RunCurves.objects.all()] == [2, 2]

    eventually(has_all)
    read_now(app)
    assert [notice.subject for notice in Notice.objects.filter(subject__contains="NaN")] == [
        f"{job.name}, run 1: the loss has turned NaN"
    ]
    assert curves(app, job, "0")["series"] == {"loss": [[1, 0.5], [2, 0.25]], "acc": [[1, 0.0], [2, 0.9]]}
    assert curves(app, job, "1")["series"] == {"loss": [[1, 0.5], [2, None]], "acc": [[1, 0.1], [2, 0.9]]}
    assert "loss is NaN or infinite" in anywhere.get(f"/jobs/{job.pk}/curves/?task=1").text
    assert "is being stopped" in anywhere.post(f"/jobs/{job.pk}/stop-run/", {"task": "1"}, follow=True).text
    eventually(lambda: app.tick() or Job.objects.get().task_counts == {"running": 1, "cancelled": 1})
    assert "had already ended" in anywhere.post(f"/jobs/{job.pk}/stop-run/", {"task": "1"}, follow=True).text
    assert "no such run" in anywhere.post(f"/jobs/{job.pk}/stop-run/", {"task": "0;1"}, follow=True).text


def test_only_what_is_new_is_read_and_a_log_that_is_begun_anew_goes_on_the_curve(app, tmp_path, monkeypatch):
    job = stored(
        app, tmp_path, ("running", "noise\n" * 1000 + "step 1 loss 4\nstep 2 loss 3\nstep 3 loss 9\nstep 4 lo")
    )
    pieces, read, log = [], remote.read, tmp_path / "slurm-1000.out"
    monkeypatch.setattr(remote, "read", lambda *args, **options: pieces.extend(got := read(*args, **options)) or got)
    read_now(app)
    with log.open("a") as file:
        file.write("ss 8\n")
    read_now(app)
    assert len(pieces[1].data) == sources.OVERLAP_BYTES + len("step 4 loss 8\n")
    assert curves(app, job)["series"]["loss"][-1] == [4, 8]
    log.write_text("step 3 loss 2\nstep 4 loss 1\n")
    read_now(app)
    read_now(app)
    assert curves(app, job)["series"] == {"loss": [[1, 4], [2, 3], [3, 2], [4, 1]]}


def test_a_run_that_is_partly_read_is_not_yet_the_best(app, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_BYTES", 200)
    job = stored(app, tmp_path, ("completed", "loss: 0.1\n" + "noise\n" * 50 + "loss: 9\n"), ("completed", "loss: 1\n"))

    def best():
        read_now(app)
        found = app.api("alice").get(f"/api/v1/comparison?job={job.pk}").json()
        return found["is_complete"], [run["task"] for run in found["runs"] if run["is_best"]]

    assert best() == (False, ["1"])  # Run 0 has given 0.1 so far.
    assert eventually(lambda: (found := best())[0] and found) == (True, ["1"])


def test_a_huge_log_holds_up_neither_its_owners_other_runs_nor_the_news_of_a_nan(app, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_BYTES", 200)
    huge = ("running", "".join(f"step {step} loss nan\n" for step in range(1000)))
    job = stored(app, tmp_path, huge, ("running", "step 1 loss 2\nstep 2 loss 1\n"), huge)
    read_now(app)
    assert not Notice.objects.filter(subject__contains="NaN")  # The rest may show that it has recovered.
    for _turn in range(3):
        read_now(app)
    assert curves(app, job, "1")["series"] == {"loss": [[1, 2], [2, 1]]}
    assert Notice.objects.filter(subject__contains="NaN").count() == 1
    assert RunCurves.objects.filter(unread_bytes__gt=0).count() == 2


def test_one_nan_is_no_news_while_its_log_waits_for_a_turn(app, tmp_path, monkeypatch):
    start = "step 1 loss 2\nstep 2 loss nan\n"
    stored(app, tmp_path, ("running", f"{start}step 3 loss 1\n"))
    for room in (len(start), 0, 1000):  # The owner's other logs leave so many bytes.
        monkeypatch.setattr(reading, "MAX_BYTES", room)
        read_now(app)
        assert RunCurves.objects.get().results == {"loss": 1 if room == 1000 else None}
    assert not Notice.objects.filter(subject__contains="NaN")


@pytest.mark.parametrize("kind", ["log", "metrics.csv", "events", "copy"])
def test_a_turn_that_runs_out_of_cpu_time_is_taken_up_where_it_stopped(app, tmp_path, monkeypatch, kind):
    clock = count()  # Each look at it takes a second.
    monkeypatch.setattr(reading, "time", SimpleNamespace(time=time.time, thread_time=lambda: next(clock)))
    monkeypatch.setattr(reading, "SLICE_BYTES", 300)
    monkeypatch.setattr(reading, "LONG_PIECE_BYTES", 100)
    expected = [[step, 0.5 if step < 199 else None] for step in range(200)]
    log = "".join(f"step {step} loss {value or 'nan'}\n" for step, value in expected)
    job = stored(app, tmp_path, ("completed", log * (kind == "log")), **{"kind": "ray"} if kind == "copy" else {})
    if kind == "copy":
        (addition := log_store.Addition(0)).add(log.encode())
        addition.store(LogCopy.objects.create(job=job, size=addition.size, place={"at": 1}, is_complete=True))
    elif kind == "metrics.csv":
        (tmp_path / kind).write_text("step,loss\n" + log.replace("step ", "").replace(" loss ", ","))
    elif kind == "events":
        (tmp_path / "tfevents").write_bytes((ROOT / "tests/data/scalars.tfevents").read_bytes())
        expected = [[0, 1], [10, 0.5], [20, 0.3333333], [30, 0.25], [40, 0.2], [50, None]]
    read_now(app)
    assert RunCurves.objects.get().unread_bytes
    eventually(lambda: read_now(app) or not RunCurves.objects.get().unread_bytes, 10)
    assert curves(app, job)["series"]["loss/train" if kind == "events" else "loss"] == expected


def test_a_crashed_unfinished_or_nan_run_is_not_the_best(app, tmp_path):
    runs = [("failed", 0.1, 0.99), ("running", 0.1, 0.98), ("completed", "nan", 0.97), ("completed", 0.1, 0.96)]
    runs += [("completed", 0.3, 0.9), ("completed", 0.2, 0.8)]
    logs = [(state, f"epoch 1 loss 2 val_acc 0.1\nepoch 2 loss {loss} val_acc {acc}\n") for state, loss, acc in runs]
    job, alice = stored(app, tmp_path, *logs, task_diagnoses={"3": {"cause": "unknown"}}), app.browser("alice")
    read_now(app)

    def shown(query):
        page = alice.get(f"/jobs/compare/?job={job.pk}&{query}")
        return [row.task for row in page.context["found"].best], "".join(row.task for row in page.context["page"])

    assert shown("") == (["4"], "450123")
    assert shown("metric=loss")[0] == shown("goal=min")[0] == ["5"]
    assert shown("sort=-m:loss")[1] == "450132"
    page = alice.get(f"/jobs/compare/?job={job.pk}")
    assert "Best so far:" in page.text
    assert "Run 0 has a better value, which does not count. It did not finish." in page.text
    assert [(chart["title"], len(chart["series"])) for chart in page.context["charts"]] == [("val_acc", 6), ("loss", 6)]


def test_any_of_ones_own_jobs_are_compared_by_what_their_scripts_set(app, tmp_path):
    one = stored(app, tmp_path, ("completed", "accuracy: 0.7"), script="python t.py --lr 0.1 --epochs 5 --tag '=A1'")
    two = stored(app, tmp_path, ("completed", "accuracy: 0.8"), script="python t.py --lr=1e-3 --epochs 5 --out $OUT")
    read_now(app)
    url = f"/jobs/compare/?job={one.pk}&job={two.pk}"
    assert app.browser("alice").get(f"{url}&format=csv").text.replace('"', "").splitlines() == [
        "\ufeffjob,number,run,state,lr,tag,accuracy,best,note",
        "j,2000,,completed,1e-3,,0.8,yes,",
        "j,1000,,completed,0.1,'=A1,0.7,,",
    ]
    assert app.browser("bob").get(url).status_code == 404
    assert app.api("bob").get(f"/api/v1/comparison?job={one.pk}").status_code == 404


def test_jobs_are_compared_by_their_commit_and_not_by_the_portals_own_lines(app, tmp_path):
    script = render.body(render.Recipe("python t.py --lr 0.1", container="a.sif", keep_going=legs.Legs(60)))
    inline = "pip install --quiet torch\npython -c 'train(lr=1, device=device, where=\"cpu\")'"
    jobs = [
        stored(app, tmp_path, ("completed", ""), script=script, git_commit="a" * 40, git_is_clean=False),
        stored(app, tmp_path, ("completed", ""), script=render.body(render.Recipe(inline))),
        stored(app, tmp_path, ("completed", ""), script=script, git_commit="b" * 40, git_is_clean=True),
    ]
    found = app.api("alice").get("/api/v1/comparison", {"job": [job.pk for job in jobs]}).json()
    assert [run["settings"] for run in found["runs"]] == [
        {"lr": "0.1", "git commit": "aaaaaaaaaa with changes"},
        {"lr": "1"},
        {"lr": "0.1", "git commit": "bbbbbbbbbb"},
    ]
    author = authors.Author(jobs[0], jobs[0].statuses[0], ())
    assert not any(author.names_folder_of(f"{tmp_path}/{name}/metrics.csv") for name in ("logs", "results"))


def waiting_for_a_leg(job, task=""):
    idle = {"state": State.QUEUED, "started_at": None}
    state, summed = summary.summarise([replace(run, **idle) if run.task == task else run for run in job.statuses])
    Job.objects.filter(pk=job.pk).update(state=state, total_minutes=60, earlier_runs={} if task else {"1": 9}, **summed)


def test_a_job_is_read_while_it_waits_for_its_next_leg_and_only_for_its_owner(app, tmp_path):
    waiting_for_a_leg(job := stored(app, tmp_path, ("running", "step 1 loss 2\nstep 2 loss nan\n")))
    curves(app, job)
    app.work()
    assert curves(app, job)["series"] == {"loss": [[1, 2], [2, None]]}
    assert "loss is NaN" in app.browser("alice").get(f"/jobs/{job.pk}/curves/").text
    admin = app.browser(app.user("ada", admin=True))
    for url in (f"/jobs/{job.pk}/curves/", f"/jobs/compare/?job={job.pk}&format=csv"):
        assert admin.get(url).status_code == 404


def test_the_file_of_a_run_that_waits_for_its_next_leg_does_not_go_to_another(app, tmp_path):
    waiting_for_a_leg(stored(app, tmp_path, ("running", ""), ("running", "")), "0")
    now = timezone.now().timestamp()
    runs = authors.around(app.user("alice").pk, app.cluster.name, now - 600)
    runs = [replace(author, run=replace(author.run, nodes=f"n{author.run.task}")) for author in runs]
    for path, tasks in {"run_0/metrics.csv": "0", f"out/events.out.tfevents.{now:.0f}.n1.1.0": "10"}.items():
        assert "".join(author.run.task for author in authors.of(f"{tmp_path}/{path}", now, runs)) == tasks


def test_a_file_is_read_only_for_the_job_that_wrote_it(app, tmp_path):
    for folder in ("lightning_logs/version_1000", "runs/b", "shared"):
        (tmp_path / folder).mkdir(parents=True)
    begun = int(timezone.now().timestamp()) - 60
    events = (ROOT / "tests/data/scalars.tfevents").read_bytes()
    (tmp_path / f"lightning_logs/version_1000/events.out.tfevents.{begun}.node.1.0").write_bytes(events)
    (tmp_path / f"runs/b/events.out.tfevents.{begun - 3600}.node.1.0").write_bytes(events)
    (tmp_path / "runs/b/metrics.csv").write_text("step,f1\n1,0.1\n2,0.2\n")
    (tmp_path / "shared/metrics.csv").write_text("step,dice\n1,0.1\n2,0.2\n")
    first = stored(app, tmp_path, ("completed", ""))
    second = stored(app, tmp_path, ("completed", ""), script="python t.py --out runs/b")
    read_now(app)
    assert sorted(curves(app, first)["series"]) == ["acc", "exact", "loss/train"]
    assert sorted(curves(app, second)["series"]) == ["f1"]
    assert "One file of metrics is left out" in app.browser("alice").get(f"/jobs/{first.pk}/curves/").text


def test_a_folder_that_is_named_after_the_settings_is_that_runs(app, tmp_path):
    job = stored(app, tmp_path, ("running", ""), ("running", ""))
    runs = [authors.Author(job, run, (rate,)) for run, rate in zip(job.statuses, ("0.1", "1e-3"), strict=True)]
    assert authors.of(f"{tmp_path}/lr0.001/metrics.csv", timezone.now().timestamp(), runs) == runs[1:]
    assert authors.of(f"{tmp_path}/out/metrics.csv", timezone.now().timestamp(), runs) == runs


@pytest.mark.parametrize(
    ("steps", "keeps_going", "told"),
    [
        ((10, 20, 30, 40), False, 1),
        ((10, 300, 600, 900), False, 0),
        ((10, 20, 30, 40), True, 0),
        ((10, 900, 11, 12), False, 0),
    ],
)
def test_the_owner_is_told_once_of_a_pace_that_will_not_fit(app, tmp_path, steps, keeps_going, told):
    job = stored(app, tmp_path, ("running", ""))
    job.total_minutes = 60 if keeps_going else None
    row, status = RunCurves(job=job), job.statuses[0]
    Watch.objects.create(job=job)
    source = row.run.add_log("log", "stdout")
    for minute, step in enumerate(steps):
        source.log.feed(f"step {step}/1000 loss 0.5\n", row.run.groups["stdout"])
        alerts.measure_pace(job, status, row, now := 60.0 * minute)
        row.run.read_at = now
        alerts.tell(job, status, row)
    assert Notice.objects.filter(subject="j: it will not finish within its time limit").count() == told


def test_the_turns_at_the_login_node_are_bounded_and_go_round(app, tmp_path):
    for number in range(2 * watching.TURNS):
        stored(app, tmp_path, ("running", ""), user=f"user{number}")
    turns = []
    for _round in range(2):
        app.tasks.clear()
        watching.queue_due()
        turns += [arguments for name, arguments in app.tasks if name == "read_curves"]
    assert len(turns) == len(set(turns)) == 2 * watching.TURNS


def test_a_copied_log_is_read_across_the_middle_that_it_lacks(app, tmp_path, monkeypatch):
    monkeypatch.setattr(log_store, "HEAD_BYTES", log_store.BLOCK_BYTES)
    monkeypatch.setattr(log_store, "TAIL_BYTES", log_store.BLOCK_BYTES)
    job, addition = stored(app, tmp_path, ("completed", ""), kind="ray"), log_store.Addition(0)
    addition.add(b"step 1 loss 2\n" + (b"-" * 998 + b"\n") * 300 + b"step 9 loss 1")
    addition.store(LogCopy.objects.create(job=job, size=addition.size, place={"at": 1}, is_complete=True))
    read_now(app)
    read_now(app)
    found = curves(app, job)
    assert (found["series"], found["is_complete"]) == ({"loss": [[1, 2], [9, 1]]}, True)
