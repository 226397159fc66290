"""What an admin is told, and what is audited and sent to the owner, is what Slurm shows afterwards."""

import pytest
from django.utils.html import strip_tags

from accounts.models import AuditEvent, Notice
from clusters.models import QueueEntry
from jobs.models import Job
from jobs.workloads.launching import launch
from monitor import admin_actions
from schedulers.errors import OutcomeUnknown, Refused
from schedulers.slurm.cli import SlurmCli
from schedulers.types import Action
from tests.support import eventually


@pytest.fixture
def carol(app, lab):
    """An admin, of the portal and of Slurm."""
    app.use(lab.site())
    app.user("bob")
    lab.run("sacctmgr -i modify user carol set adminlevel=admin")
    # The controller learns of a new admin a moment later.
    eventually(
        lambda: "Admin" in lab.run("scontrol show assoc_mgr users=carol flags=users").partition("AdminLevel=")[2]
    )
    yield app.user("carol", admin=True)
    lab.run("sacctmgr -i modify user carol set adminlevel=none")
    lab.run("sinfo -hN -t drain -o %N | sort -u | xargs -rI@ scontrol update NodeName=@ State=resume")


def sbatch(lab, options, command="sleep 300"):
    return lab.run(f"sbatch --parsable -o /dev/null {options} --wrap '{command}'", "bob")


def listed(app, number, state):
    """Wait until the portal's queue shows the job in that state. The portal does not look again afterwards."""
    eventually(lambda: app.tick() or QueueEntry.objects.filter(record_id=number, state=state).exists())


def act(app, admin, number, action, **fields):
    data = {"action": action, "reason": "Exam week"} | fields
    return strip_tags(app.browser(admin).post(f"/cluster/queue/{number}/", data, follow=True).text)


def audited():
    return list(
        AuditEvent.objects.filter(action__regex="^(job|node)[.]").order_by("pk").values_list("action", flat=True)
    )


def test_an_array_with_a_finished_task_is_held_released_extended_and_cancelled(app, lab, carol):
    array = sbatch(lab, "-a 0-4%1 -t 10", "sleep $((SLURM_ARRAY_TASK_ID * 300))")

    def tasks(column):
        rows = lab.run(f"squeue -h -r -j {array} -o '%K {column}'").splitlines()
        return [row.split()[1] for row in sorted(rows)]

    eventually(lambda: sorted(tasks("%T")) == ["PENDING", "PENDING", "PENDING", "RUNNING"])
    listed(app, array, "queued")
    assert "put on hold, for 3 of its 5 tasks" in act(app, carol, array, "hold")
    assert tasks("%r")[1:] == ["JobHeldAdmin"] * 3
    eventually(lambda: app.tick() or QueueEntry.objects.filter(record_id=array, priority=0).exists())
    assert "released, for 3 of its 5 tasks" in act(app, carol, array, "release")
    assert "JobHeldAdmin" not in tasks("%r")
    lab.run(f"scontrol update JobId={array}_3 TimeLimit=20")
    assert "given more time (+30 min), for 4 of its 5 tasks" in act(app, carol, array, "extend", time="30m")
    assert tasks("%l") == ["40:00", "40:00", "50:00", "40:00"]
    assert "for 4 of its 5 tasks" in act(app, carol, array, "cancel")
    assert audited() == ["job.hold", "job.release", "job.extend", "job.cancel"]
    assert Notice.objects.filter(user__username="bob").count() == 4


def test_a_job_that_has_just_started_is_not_held_and_one_that_has_just_ended_is_not_cancelled(app, lab, carol):
    starts, ends = sbatch(lab, "--begin=now+1hour"), sbatch(lab, "--begin=now+1hour", "true")
    listed(app, ends, "queued")
    lab.run(f"scontrol update JobId={starts},{ends} StartTime=now")
    eventually(lambda: (lab.job(starts)["JobState"], lab.job(ends)["JobState"]) == ("RUNNING", "COMPLETED"))
    assert "was not put on hold: it had already started" in act(app, carol, starts, "hold")
    assert "was not cancelled: it had already ended (completed)" in act(app, carol, ends, "cancel")
    assert "was not cancelled: it had already ended" in act(app, app.user("bob"), ends, "cancel")
    assert lab.job(starts)["Reason"] == "None"
    assert audited() == []
    assert not Notice.objects.filter(user__username="bob").exists()


def test_a_job_that_starts_between_the_look_and_the_hold_keeps_no_hold(app, lab, carol, monkeypatch):
    number, operate = sbatch(lab, "--begin=now+1hour"), SlurmCli.operate

    def late(self, action, *arguments, **options):
        if action is Action.HOLD:
            lab.run(f"scontrol update JobId={number} StartTime=now")
            eventually(lambda: lab.job(number)["JobState"] == "RUNNING")
        operate(self, action, *arguments, **options)

    listed(app, number, "queued")
    monkeypatch.setattr(SlurmCli, "operate", late)
    assert "it had already started" in act(app, carol, number, "hold")
    assert lab.job(number)["Priority"] != "0"
    assert audited() == []


def test_a_command_whose_answer_is_lost_is_judged_by_what_slurm_shows(app, lab, carol, monkeypatch):
    number, operate = sbatch(lab, "--begin=now+1hour"), SlurmCli.operate

    def unanswered(*arguments, **options):
        operate(*arguments, **options)
        raise OutcomeUnknown("The connection was lost.")

    listed(app, number, "queued")
    monkeypatch.setattr(SlurmCli, "operate", unanswered)
    assert f"Job {number}: put on hold." in act(app, carol, number, "hold")
    assert audited() == ["job.hold"]


def test_a_node_that_someone_else_has_drained_keeps_their_reason(app, lab, carol):
    lab.run("scontrol update NodeName=cpu-1 State=drain Reason=fan")
    with pytest.raises(Refused, match=r"cpu-1 had already been drained\. Slurm shows it as idle\+drain"):
        admin_actions.change_node(carol, app.cluster, "cpu-1", Action.DRAIN, "Disk")
    assert lab.run("sinfo -h -n cpu-1 -p cpu -o %E") == "fan"
    assert "cpu-1: put back in service, and now idle" in admin_actions.change_node(
        carol, app.cluster, "cpu-1", Action.RESUME, "Mended"
    )
    assert audited() == ["node.resume"]


def test_the_jobs_page_says_who_cancelled_it_and_why(app, lab, carol):
    by_portal, by_shell = app.request("sleep 300", "bob"), app.request("sleep 300", "bob")
    by_portal, by_shell, bob = app.until(by_portal, "running"), app.until(by_shell, "running"), app.browser("bob")
    act(app, carol, by_portal.remote_id, "cancel")
    lab.run(f"scancel {by_shell.remote_id}", "carol")
    page = strip_tags(bob.get(app.until(by_portal, "cancelled").get_absolute_url()).text)
    assert "An admin cancelled it: Exam week" in page
    assert f"Asked to cancel by {carol}: Exam week" in page
    assert app.api("bob").get(f"/api/v1/jobs/{by_portal.pk}").json()["message"] == "An admin cancelled it: Exam week"
    eventually(lambda: app.tick() or "on the cluster, by carol." in bob.get(by_shell.get_absolute_url()).text)


def test_an_owners_cancel_that_came_too_late_is_not_called_one(app, alice):
    job = app.until(app.request("until [[ -e go ]]; do sleep 0.1; done"), "running")
    (app.settings.DATA_DIR / "trial/home/alice/go").touch()
    eventually((app.settings.DATA_DIR / f"trial/jobs/{job.remote_id}/end.json").exists)
    answer = app.api("alice").post(f"/api/v1/jobs/{job.pk}/cancel").json()
    assert answer["message"] == "It is to be cancelled. The portal has not yet seen it stop."
    app.until(job, "completed")
    assert "It had ended before it could be cancelled." in alice.get(job.get_absolute_url()).text


@pytest.mark.parametrize(
    ("level", "seen"), [("named", ["alice", "bob"]), ("anonymous", ["alice", "–"]), ("hidden", ["alice"])]
)
def test_the_queue_lists_the_jobs_that_wait_in_the_portal(app, alice, level, seen):
    app.use(app.settings.SITE.model_copy(update={"clusters": [app.cluster.model_copy(update={"others_jobs": level})]}))
    app.request("#SBATCH -J first\ntrue")
    app.request("#SBATCH -J secret\ntrue", "bob")
    Job.objects.update(note="Your other jobs hold the GPUs.", gpus={"a100": 1}, gpu_fraction=0.25)
    table = alice.get("/cluster/queue/").text.partition('id="held"')[2].partition("</table>")[0]
    rows = [[strip_tags(f"<td{cell}").strip() for cell in row.split("<td")[1:]] for row in table.split("<tr")[2:]]
    assert [row[1] for row in rows] == seen
    assert rows[0][:4] == ["first", "alice", "25% of 1 × a100", "Your other jobs hold the GPUs."]
    assert ("secret" in table) == (level == "named")
    assert len(alice.get("/cluster/queue/?q=secret").context["held"]) == (level == "named")
    assert alice.get("/cluster/queue/?show=running").context["held"] == []


def test_a_kubernetes_job_is_cancelled_once_from_the_queue(app, kubernetes):
    app.use_clusters(kubernetes.site_text())
    chief = app.user("chief", admin=True)
    job = app.until(launch(user=app.user("bob"), cluster=app.cluster, command=["sleep", "600"], key="k"), "queued")
    listed(app, job.remote_id, "queued")
    assert f"Job {job.remote_id}: cancelled." in act(app, chief, job.remote_id, "cancel")
    assert "was not cancelled: it had already" in act(app, chief, job.remote_id, "cancel")
    assert audited() == ["job.cancel"]
    assert (
        "An admin cancelled it: Exam week"
        in app.browser("bob").get(app.until(job, "cancelled").get_absolute_url()).text
    )
