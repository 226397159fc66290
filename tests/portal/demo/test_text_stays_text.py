"""The demo, with markup, quotes, line breaks and formula signs in everything that people can write."""

from dataclasses import replace
from email import message_from_bytes

import pytest
from django.apps import apps
from django.core import mail
from django.db.models.signals import pre_save
from django.utils import timezone

from accounts import notices
from accounts.models import Notice, User
from courses import members, weekly
from courses.models import Course, Member
from portal.demo import filling, sample_users, term, texts, work
from schedulers.local.layout import NODES
from schedulers.types import Action
from tests.support.crawling import crawl, through
from tests.support.hostile import HOSTILE, TAG, faults_of
from tests.support.people import day

ON_SQLITE_ONLY = True  # A second crawl would show nothing new.
WRITTEN = {
    "accounts.User": "name",
    "accounts.SshKey": "label",
    "accounts.AccessRequest": "title reason sponsor resources",
    "accounts.ApiToken": "name",
    "accounts.Note": "text",
    "accounts.Vote": "reason",
    "accounts.ProblemReport": "text job script log_tail answer",
    "jobs.Job": "name note",
    "jobs.JobTemplate": "title description",
    "courses.Course": "title term purpose",
    "courses.Member": "section",
    "courses.Assignment": "instructions",
    "courses.TopUp": "reason",
    "courses.Team": "name",
    "courses.Mark": "comment",
    "courses.Entrant": "name",
    "courses.QuestionPost": "text",
    "interactive.Session": "title",
    "monitor.Announcement": "text",
    "benchmarks.Run": "device driver",
}
MUST_SHOW_IT = """home jobs:index jobs:detail jobs:log jobs:templates files:browse files:entry files:edit monitor:queue
monitor:node monitor:entry monitor:past_run monitor:idle benchmarks:run accounts:keys accounts:notices accounts:inbox
accounts:request accounts:report accounts:people accounts:audit courses:home courses:people courses:assignment
courses:report courses:job courses:teams courses:mark courses:leaderboard courses:question
interactive:index tokens:index"""


def spoil(sender, instance, **_more):
    for name in WRITTEN.get(sender._meta.label, "").split():
        if TAG not in (value := getattr(instance, name)):
            setattr(instance, name, (HOSTILE + value)[: sender._meta.get_field(name).max_length])


@pytest.fixture
def spoiled(app, monkeypatch):
    assert all(map(apps.get_model, WRITTEN))
    status, script = work.Work._status, work.render
    monkeypatch.setattr(term, "DAYS", 6)
    monkeypatch.setattr(work.Work, "_status", lambda self, plan: replace(status(self, plan), name=HOSTILE))
    monkeypatch.setattr(
        work, "render", lambda recipe: script(replace(recipe, name=TAG, command=HOSTILE.replace("\r", "")))
    )
    for name, (state, code, words) in texts.ENDINGS.items():
        monkeypatch.setitem(texts.ENDINGS, name, (state, code, f"{HOSTILE}{words} {HOSTILE}"))
    pre_save.connect(spoil)
    try:
        filling.fill("trial")
    finally:
        pre_save.disconnect(spoil)
    files = work.Work(app.cluster)
    files.runner.operate(Action.DRAIN, NODES[0], as_user="trial", reason=HOSTILE)
    for suffix in (".txt", ".html", ".svg"):
        folder = files.folder(User.objects.get(username=sample_users.STUDENT), f"{HOSTILE}.folder")
        (folder / f"{HOSTILE}{suffix}").write_text(f"</textarea>{HOSTILE}")
    app.tick()


def test_it_stays_text_in_every_page_export_and_mail(app, spoiled):
    course, shown, faults = Course.objects.get(state="approved"), set(), set()
    report = f"/courses/{course.pk}/report/"
    exports = [f"{report}?format=csv&by={each}" for each in ("student", "section", "assignment")]
    for name in (sample_users.STUDENT, sample_users.INSTRUCTOR, sample_users.ADMIN):
        starts = ["/", *exports * (name == sample_users.INSTRUCTOR)]
        for page in crawl(through(app.browser(User.objects.get(username=name))), starts):
            faults |= {f"{page.route} {page.url}: {fault}" for fault in faults_of(page)}
            shown |= {page.route, (page.route, page.kind[:8])} if "z-z" in page.text.rpartition("<main")[2] else set()
    assert not faults, "\n".join(sorted(faults))
    tables = {(name, "text/csv") for name in ("accounts:audit_export", "courses:report", "courses:overall")}
    assert {*MUST_SHOW_IT.split(), *tables} - shown == set()

    course.mailed_on = day(-8)
    course.save()
    weekly.send_if_due(course)
    Member.objects.filter(name="Abe Sample").update(invite_at=timezone.now())
    members.send_invitations()
    count = Notice.objects.exclude(user__email="").update(mail_due_at=timezone.now())
    while notices.mail_is_due():
        notices.send_due_mail()
    sent = [message_from_bytes(each.message().as_bytes()) for each in mail.outbox]
    assert len(sent) >= count + 1
    assert {(each.get_content_type(), each["Z"]) for each in sent} == {("text/plain", None)}
    assert not [each.subject for each in mail.outbox if "&lt;" in each.subject + each.body]
    for words in ("You are invited", "the week of", "asks for access", "reports a problem", "ailed"):
        assert any(words in each.subject and TAG in each.subject for each in mail.outbox), words
