import re

import pytest
from django.core.exceptions import ValidationError
from django.urls import reverse

from accounts import administering, limits, people
from accounts.forms.access import TermsForm
from accounts.provisioning import helper_client, reconciling
from courses import approval, members, upkeep
from courses.models import Course
from jobs import submission
from operations.adopting import following
from schedulers.errors import Refused
from tests.support import eventually
from tests.support.adopting import follow, site_of
from tests.support.forms import Form
from tests.support.people import ask, configure, person

TERMS = {"gpu_hours": "100", "gpus": "2", "all_gpus": "4", "job_hours": "3"}


def settle(app):
    upkeep.run()
    app.tick()
    follow(app)


def test_an_account_is_changed_only_as_shown_and_only_until_it_is_handed_back(app, lab, old):
    provisioning = {"accounts": "link", "slurm_account": "normal"}
    app.use(site_of(lab, provisioning=provisioning, adoption={"groups": [old.group]}))
    configure(app, access={"require_ssh_key": False})
    following.adopt(app.cluster)
    admin, dump = person(role="admin"), old.dump()
    pi, member, wheel = (people.operator_user(name) for name in (old.pi, old.member, old.wheel))
    browser, url = app.browser(admin), f"/adopt/account/?cluster=lab&account={old.account}"
    app.tick()

    def limits_of(name):
        columns = "format=User,GrpTRES,MaxWall,MaxSubmitJobs,QOS,GrpTRESMins"
        rows = lab.run(f"sacctmgr -nP show associations accounts={old.account} WOPLimits {columns}").splitlines()
        return next(row.partition("|")[2] for row in rows if row.startswith(f"{name}|"))

    # Until it is handed over, neither the helper nor a reviewer can change it.
    assert old.account not in dict(TermsForm(ask(app, person()), None).fields["slurm_account"].choices)
    with pytest.raises(Refused, match="not the portal's"):
        helper_client.call(app.cluster, "set-group", name=old.account, owner="0" * 32, parent="normal")
    with pytest.raises(Refused, match="no account root"):
        helper_client.call(app.cluster, "take-account", name="root", owner="0" * 32)
    assert "gives grants already" in browser.get("/adopt/account/?cluster=lab&account=normal").text
    lab.run(f"sacctmgr -i add account below parent={old.account}")
    follow(app)
    assert "also bind its sub-accounts" in browser.get(url).text
    lab.run("sacctmgr -i delete account below")
    follow(app)

    preview = Form(browser, url, "Show what would change").send(**TERMS)
    shown = " ".join(re.sub("<[^>]+>", " ", preview.text).split())
    assert "The whole account GPUs at once (GrpTRES) 6 4" in shown
    assert f"{old.member} Longest job, in minutes (MaxWall) 600 180" in shown
    assert f"{old.absent} once they have signed in GPUs at once (GrpTRES) no limit 2" in shown
    assert old.wheel not in shown
    form = Form(browser, url, "Hand it over", preview)
    assert "differs from what you saw" in form.send(gpus="3").text
    assert (old.dump(), Course.objects.count()) == (dump, 0)
    assert [form.send().status_code for _twice in range(2)] == [302, 302]
    settle(app)
    course = Course.objects.get()
    assert (course.lead, course.title, course.fault) == (pi, "old engines", "")
    assert limits_of("") == "gres/gpu=4||||gres/gpu=90000"
    assert limits_of(old.member) == "gres/gpu=2|03:00:00|7|normal,short|"
    assert [limits_of(name) for name in (old.absent, old.wheel)] == ["||||"] * 2
    assert limits.of(member, app.cluster).allowance(old.account).gpus == 2
    assert reconciling.reconcile(app.cluster, mend=False) == []

    # Its members never chose to join, so the lead sees that they have run a job, and not what is in it.
    script = "#!/bin/bash\n#SBATCH -J thesis\necho private"
    job = app.until(submission.request_job(user=member, cluster_name="lab", script=script, key="1"), "completed")
    leads, jobs = app.browser(pi), reverse("courses:jobs", args=[course.pk])
    assert ("thesis" in leads.get(jobs).text, str(job.pk) in leads.get(jobs).text) == (True, False)
    pages = [reverse("courses:job", args=[course.pk, job.pk]), reverse("courses:run", args=[course.pk, 1])]
    assert [leads.get(page).status_code for page in pages] == [403, 403]
    listed = app.api(old.pi).get(f"/api/v1/courses/{course.pk}/jobs").text
    assert ("thesis" in listed, "private" in listed) == (True, False)

    late, guest = people.operator_user(old.absent), people.operator_user(old.guest, email="guest@example.edu")
    members.add(course, pi, guest.email, "student")
    members.accept(guest, course.members.get(email=guest.email).pk)
    members.drop(course, pi, course.members.filter(user=member))
    follow(app)
    settle(app)
    assert [limits_of(name) for name in (old.absent, old.guest)] == ["gres/gpu=2|03:00:00|||"] * 2
    assert [bool(people.clusters_for(user)) for user in (member, late, wheel)] == [False, True, True]
    eventually(lambda: "SubmitJob" in lab.sbatch(old.member, "--test-only"), 10)

    # A suspension closes the association that was handed over, and no other.
    lab.run(f"sacctmgr -i add user {old.absent} account=course")
    administering.suspend(late, "Why", by=admin)
    app.tick()
    caps = lab.run(f"sacctmgr -nP show associations users={old.absent} format=Account,MaxSubmitJobs")
    assert sorted(caps.split()) == ["course|", f"{old.account}|0"]
    lab.run(f"sacctmgr -i delete user {old.absent} account=course")

    form = Form(browser, url, "Hand it back")
    assert [form.send().status_code for _twice in range(2)] == [302, 302]
    assert people.clusters_for(member) == people.clusters_for(pi) == [app.cluster]
    Course.objects.update(sent="")
    settle(app)
    assert reconciling.reconcile(app.cluster) == []
    assert limits_of(old.guest).split("|")[2] == "0"
    assert [line for line in old.dump().splitlines() if old.guest not in line] == dump.splitlines()
    with pytest.raises(ValidationError, match="handed back"):
        approval.set_closed(course, admin, False)
    assert "Show what would change" in browser.get(url).text
