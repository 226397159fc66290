import io
import json
from datetime import timedelta
from zipfile import ZipFile

import pytest
from django.contrib.sessions.models import Session as SignIn
from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.db import DatabaseError, transaction
from django.db.models import Sum
from django.utils import timezone

from accounts import administering
from accounts.models import AuditEvent, Notice, ProblemReport, SignInLink, User
from clusters.models import HourlyUse, PastRun
from clusters.site import Retention
from courses.models import Course, DailyUse
from jobs.models import Job
from monitor.benchmarks.models import Run
from operations import backups, upkeep
from operations.personal import erasing, exporting, named, rules
from tests.operations.someone import SECRET, someone
from tests.support.people import configure, person


def tables_with(word):
    backups.write(file := io.BytesIO())
    with ZipFile(file) as archive:
        return {name for name in archive.namelist() if word.encode() in archive.read(name).lower()}


def exported(user):
    return json.loads("".join(exporting.export(user, by=None)))


def test_every_column_that_refers_to_a_person_has_a_rule(app, monkeypatch):
    assert set(rules.columns()) == set(rules.RULES)
    monkeypatch.delitem(rules.RULES, "accounts.Vote.reviewer")
    with pytest.raises(ImproperlyConfigured, match=r"needs a rule for accounts\.Vote\.reviewer"):
        exported(person())


def test_a_person_gets_their_own_data_and_an_admin_erases_all_of_it(app):
    user, other = someone(app, "quixote"), someone(app, "panza")
    admin = app.browser(chief := app.user("chief", admin=True))
    text = b"".join(app.browser(user).post("/profile/data/").streaming_content).decode()
    data = json.loads(text)
    assert data["person"]["email"] == "aquixote@example.edu"
    assert [each["script"].split()[-1] for each in data["jobs.Job.owner"]] == ["quixote"] * 2
    assert data["jobs.Job.owner"][0]["events"][0]["kind"] == "created"
    secrets = [SECRET, "panza", '"password"', user.apitoken_set.get().digest, user.signinlink_set.get().digest]
    assert [each for each in secrets if each in text] == []

    page, erase = f"/people/{user.pk}/data/", {"action": "erase", "confirm": user.email}
    assert json.loads(b"".join(admin.post(page, {"action": "export"}).streaming_content))["person"] == data["person"]
    assert AuditEvent.objects.filter(action="person.exported", actor=chief, subject=user).exists()
    assert "Suspend them first" in admin.post(page, erase).text
    administering.suspend(user, "Asked by quixote", by=chief)
    assert "has yet to be closed" in admin.post(page, erase).text
    app.work()
    assert "Nothing was erased" in admin.post(page, erase | {"confirm": other.email}).text
    theirs, events, used = exported(other), AuditEvent.objects.count(), DailyUse.objects.aggregate(Sum("gpu_seconds"))
    assert len(tables_with("quixote")) > 15

    assert admin.post(page, erase).url == "/people/"
    assert tables_with("quixote") == set()
    assert not [each for each in SignIn.objects.all() if each.get_decoded()["_auth_user_id"] == str(user.pk)]
    assert (AuditEvent.objects.count(), Run.objects.exclude(job=None).count()) == (events + 1, 2)
    assert DailyUse.objects.aggregate(Sum("gpu_seconds")) == used == {"gpu_seconds__sum": 1200}
    after = exported(other)
    assert {key for key in theirs if theirs[key] != after[key]} == {"exported_at", "accounts.AuditEvent.subject"}
    pages = [page, f"/people/{user.pk}/", "/audit/", "/benchmarks/"]
    pages += [f"{each.get_absolute_url()}report/" for each in Course.objects.all()]
    assert {admin.get(each).status_code for each in pages} == {200}
    with pytest.raises(DatabaseError, match="cannot be changed"), transaction.atomic():
        AuditEvent.objects.update(detail="")


def test_someone_with_a_live_job_or_an_open_course_is_not_erased(app):
    job = app.request("true")
    Course.objects.create(lead=job.owner, starts_on="2020-01-01", ends_on="2020-02-01", gpu_hours=1, gpus=1)
    User.objects.update(is_active=False)
    with pytest.raises(ValidationError, match=r"jobs that have not ended.*lead a course"):
        erasing.erase(job.owner, by=None)
    assert named("ALICE@example.edu") == job.owner
    User.objects.create(username="twin", cluster_username="alice@example.edu")
    with pytest.raises(ValidationError, match="fits several"):
        named("alice@example.edu")


def test_old_data_goes_when_the_site_says_so(app, monkeypatch):
    user = someone(app, "quixote")
    live, now = app.request("true", user.cluster_username), timezone.now()
    ProblemReport.objects.create(user=user, text="Closed", closed_at=now)
    models = (Job, PastRun, Notice, ProblemReport, AuditEvent, SignIn, SignInLink, HourlyUse, DailyUse)

    def left_after(days):
        monkeypatch.setattr(timezone, "now", lambda: now + timedelta(days=days))
        upkeep.daily()
        return {each: each.objects.count() for each in models}

    before = left_after(0)
    assert all(before.values())
    before |= {SignIn: 0, SignInLink: 0}
    assert left_after(179) == before
    assert left_after(181) == before | {Notice: 0}
    before |= {Notice: 0, Job: 2, PastRun: 0, ProblemReport: 1}
    assert left_after(731) == before
    assert set(Job.objects.all()) == {live, Run.objects.get().job}
    configure(app, retention={"audit_days": 365})
    assert left_after(731) == before | {AuditEvent: 0}
    with pytest.raises(ValueError, match="120 days or more"):
        Retention(history_days=30)
