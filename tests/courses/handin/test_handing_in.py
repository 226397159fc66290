"""From the click to the frozen copy, with what can fail in between, and what becomes of the copy."""

import asyncio
import csv
import hashlib
import io
import json
import os
import threading
import time
import tracemalloc
import zipfile
from contextlib import contextmanager, suppress
from datetime import timedelta

import pytest
from django.core import mail
from django.core.exceptions import ValidationError
from django.db import OperationalError, connection
from django.utils import timezone

from core import arrival
from courses import handing_out
from courses.handin import collecting, copies, handing_in, lateness, standing, teams
from courses.models import Course, FrozenCopy, HandInRules, Member, Submission
from operations import backups, upkeep
from operations.personal import erasing, exporting
from tests.support.courses import course_of, enrol
from tests.support.forms import Form
from tests.support.hand_ins import hours, rules_in, unzipped, upload, write, zipped
from tests.support.people import day

pytestmark = pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")


def page_of(rules):
    return f"/courses/{rules.assignment.course_id}/assignments/{rules.assignment_id}/"


def files_of(submission):
    return unzipped(copies.archive_of(submission))


def late(submission, member):
    submission = Submission.objects.get(pk=submission.pk)
    return lateness.assess([submission])[submission, member]


@contextmanager
def account_closed(member):
    """The folder cannot be reached meanwhile, as in an outage."""
    member.user.accounts.update(is_ready=False)
    yield
    member.user.accounts.update(is_ready=True)


def sweep(app):
    Submission.objects.exclude(collect_at=None).update(collect_at=timezone.now())
    collecting.sweep()
    app.work()


def click(app, rules, member):
    answer = Form(app.browser(member.user), page_of(rules), "Hand in my folder").send()
    return Submission.objects.get(pk=answer.url.split("/")[-2])


def test_one_click_freezes_the_folder_and_gives_a_receipt(app, course, sam, kim):
    rules = rules_in(course, due_at=hours(1), attempts=3, required=["run.sh"])
    browser = app.browser(sam.user)
    form = Form(browser, page_of(rules), "Hand in my folder")
    assert "You have no folder" in browser.get(form.send().url).text
    folder = write(app, sam, rules.assignment, {"a.py": "one", ".env": "KEY=1"})
    assert "not among the files: run.sh" in browser.get(form.send().url).text
    write(app, sam, rules.assignment, {"run.sh": "true"})
    (folder / "run.sh").chmod(0o700)
    assert "2 files go" in browser.get(f"{page_of(rules)}hand-in/files/").text

    assert form.send().url == form.send().url
    assert "These very files" in browser.get(Form(browser, page_of(rules), "Hand in my folder").send().url).text
    (folder / "a.py").write_text("two")
    [submission] = standing.of(rules, sam).accepted
    assert standing.of(rules, sam).attempts_left == 2
    assert submission.changed == []
    stored = browser.get(f"{submission.get_absolute_url()}files/").content
    assert unzipped(stored) == {"a.py": b"one", "run.sh": b"true"}
    assert [entry.external_attr >> 16 for entry in zipfile.ZipFile(io.BytesIO(stored)).infolist()] == [
        0o100644,
        0o100755,
    ]
    app.work()
    [receipt] = [message.body for message in mail.outbox if "Your receipt" in message.subject]
    for checksum in (hashlib.sha256(stored).hexdigest(), hashlib.sha256(b"one").hexdigest()):
        assert checksum in receipt
        assert checksum in browser.get(submission.get_absolute_url()).text
    assert "Handed in" in browser.get("/").text
    assert app.browser(kim.user).get(f"{submission.get_absolute_url()}files/?path=a.py").status_code == 404

    for _back_and_click in range(2):
        browser.get(form.send().url)
    assert [files_of(row)["a.py"] for row in standing.of(rules, sam).accepted] == [b"one", b"two"]
    assert standing.of(rules, sam).spoilt(timezone.now()) is None


def test_a_click_in_an_outage_keeps_its_time_unless_the_files_change(app, course, sam, kim):
    rules = rules_in(course, attempts=1, late_percent=10)
    folders = {member: write(app, member, rules.assignment, {"a.py": "early"}) for member in (sam, kim)}
    with account_closed(sam), account_closed(kim):
        sams, kims = click(app, rules, sam), click(app, rules, kim)
        HandInRules.objects.update(due_at=timezone.now(), closes_at=timezone.now())
        sweep(app)
        assert "The click is stored" in app.browser(sam.user).get(sams.get_absolute_url()).text
        time.sleep(1)  # A change is dated early by as long as Python takes to start.
        before = (folders[kim] / "a.py").stat()
        (folders[kim] / "a.py").write_text("later")
        os.utime(folders[kim] / "a.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    sweep(app)
    assert (files_of(sams), late(sams, sam)) == ({"a.py": b"early"}, lateness.Lateness())
    assert (files_of(kims), late(kims, kim).penalty) == ({"a.py": b"later"}, 1)
    told = {(message.to[0], message.subject.partition("] ")[2][:18]) for message in mail.outbox}
    assert {(kim.email, "Your files changed"), (course.lead.email, "A hand-in in ML 10")} <= told

    with pytest.raises(AssertionError, match="has no button"):
        Form(app.browser(sam.user), page_of(rules), "Upload and hand in")
    url = Form(app.browser(kim.user), page_of(rules), "Upload and hand in").send(files=("a.py", b"early")).url
    stand_in = Submission.objects.get(pk=url.split("/")[-2])
    assert late(stand_in, kim).is_after_closing
    Form(app.browser(course.lead), url, "Let it count from the click").send()
    assert late(stand_in, kim) == lateness.Lateness()


@contextmanager
def database_down(monkeypatch):
    def fail(*_given):
        raise OperationalError("couldn't get a connection")

    with monkeypatch.context() as patch:
        patch.setattr(handing_in, "_accept", fail)
        yield


@pytest.mark.parametrize(
    ("button", "first", "second", "keeps_its_time"),
    [
        ("Hand in my folder", {}, {}, True),
        ("Upload and hand in", {"files": ("a.py", b"1")}, {"files": ("a.py", b"1")}, True),
        ("Upload and hand in", {"files": ("a.py", b"1")}, {"files": ("a.py", b"2")}, False),
    ],
)
def test_what_the_database_turned_away_keeps_its_time_if_the_same_is_sent_again(
    app, course, sam, monkeypatch, button, first, second, keeps_its_time
):
    rules, browser = rules_in(course), app.browser(sam.user)
    write(app, sam, rules.assignment, {"a.py": "1"})
    form, browser.raise_request_exception = Form(browser, page_of(rules), button), False
    with database_down(monkeypatch):
        assert form.send(**first).status_code == 503
        due_at = timezone.now()
        assert form.send(**first).status_code == 503
    form.send(**second)
    assert (Submission.objects.get().handed_in_at < due_at) == keeps_its_time
    assert browser.cookies["first_sent"].value == ""


def test_an_upload_by_the_api_keeps_its_time_too_and_its_key_names_no_other(app, course, sam, monkeypatch):
    rules, api, (one, two) = rules_in(course), app.api(sam.user.username), (zipped({"a.py": text}) for text in "12")

    def send(body):
        options = {"content_type": "application/octet-stream", "headers": {"Idempotency-Key": "k"}}
        return api.post(f"/api/v1{page_of(rules)}submissions/upload", body, **options).status_code

    for again, keeps_its_time in ((two, False), (one, True)):
        Submission.objects.all().delete()
        with database_down(monkeypatch):
            assert send(one) == 503
        due_at = timezone.now()
        assert send(again) == 201
        assert (Submission.objects.get().handed_in_at < due_at) == keeps_its_time
    assert send(two) == 409


def test_a_waiting_hand_in_holds_up_new_files_for_its_sender_alone_and_a_failed_one_for_nobody(app, course, sam, kim):
    teams.put(course, course.lead, "Red", [sam, kim])
    rules = rules_in(course, by_team=True)
    with account_closed(sam):
        click(app, rules, sam)
    handing_out.refuse_if_handing_in(rules.assignment, kim)
    with pytest.raises(handing_out.HandInWaits):
        handing_out.refuse_if_handing_in(rules.assignment, sam)
    sweep(app)
    assert "You have no folder" in Submission.objects.get().fault
    handing_out.refuse_if_handing_in(rules.assignment, sam)


def test_an_upload_takes_the_place_of_a_waiting_click_only_if_it_costs_nothing(app, course, sam):
    rules = rules_in(course, due_at=hours(1), attempts=1)
    write(app, sam, rules.assignment, {"a.py": "folder"})
    with account_closed(sam):
        waiting = click(app, rules, sam)
        assert handing_in.hand_in_folder(rules, sam, clicked_at=hours(2), key="late") == waiting
        with pytest.raises(ValidationError, match="no attempts left"):
            upload(rules, sam, hours(2))
        Form(app.browser(sam.user), page_of(rules), "Upload and hand in").send(files=("a.py", b"laptop"))
    sweep(app)
    assert [files_of(row) for row in standing.of(rules, sam).accepted] == [{"a.py": b"laptop"}]


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_the_clocks_of_portal_and_cluster_need_not_agree(app, course, sam, monkeypatch, skew):
    rules, real_now = rules_in(course), timezone.now
    monkeypatch.setattr(timezone, "now", lambda: real_now() + timedelta(seconds=skew))
    write(app, sam, rules.assignment, {"a.py": "1"})
    assert handing_in.hand_in_folder(rules, sam, clicked_at=timezone.now(), key="1").changed == []
    changed = []
    for key in "23":
        write(app, sam, rules.assignment, {"a.py": key})
        changed.append(handing_in.hand_in_folder(rules, sam, clicked_at=hours(-0.01), key=key))
    assert [("a.py" in row.changed, row.uses_attempt) for row in changed] == [(True, False), (True, True)]


def test_teammates_at_once_do_not_pass_the_limit(app, course, sam, kim):
    if connection.vendor == "sqlite":
        pytest.skip("The tests' SQLite database is in memory, and takes one writer.")
    rules = rules_in(course, by_team=True, attempts=1)
    teams.put(course, course.lead, "Red", [sam, kim])
    together = threading.Barrier(6)

    def hand_in(member):
        together.wait()
        with suppress(ValidationError):
            upload(rules, member)
        connection.close()

    threads = [threading.Thread(target=hand_in, args=[member]) for member in (sam, kim) * 3]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert Submission.objects.count() == 1


def test_a_request_is_timed_by_its_arrival_unless_its_body_dawdles(monkeypatch):
    async def slow():
        await asyncio.sleep(0.05)
        return {"type": "http.request"}

    def delay():
        before, scope = timezone.now(), {}
        asyncio.run(arrival.stamp(scope, slow)())
        return (arrival.of(type("Request", (), {"scope": scope})) - before).total_seconds()

    assert delay() < 0.05
    monkeypatch.setattr(arrival, "SENDING_SECONDS", 0)
    assert delay() >= 0.045


def test_staff_see_who_is_where_and_download_everything(app, course, sam, kim):
    rules, lead = rules_in(course, due_at=hours(-1), late_percent=10), app.browser(course.lead)
    starter, _idle = enrol(app, course), enrol(app, course)
    rules.assignment.hand_outs.create(member=starter, digests={})
    Member.objects.filter(pk=sam.pk).update(name="=Sam/../Ö")
    upload(rules, sam, hours(-3), {"a.py": "first"})
    upload(rules, sam, hours(-2), {"src/a.py": "second"})
    upload(rules, kim, files={"a.py": "late"})
    upload(rules, course.members.get(user=course.lead))
    counts = lead.get(f"{page_of(rules)}hand-ins/").context["counts"]
    assert counts == {"on_time": 1, "late": 1, "started": 1, "not_started": 1}
    assert [row.member for row in lead.get(f"{page_of(rules)}hand-ins/?state=late").context["page"]] == [kim]

    files = unzipped(b"".join(lead.get(f"{page_of(rules)}hand-ins/all.zip")))
    rows = list(csv.DictReader(io.StringIO(files.pop("manifest.csv").decode("utf-8-sig"))))
    assert [(row["attempt"], row["is_last"], row["penalty_percent"]) for row in rows] == [
        ("1", "False", "0.0"),
        ("2", "True", "0.0"),
        ("1", "True", "10.0"),
    ]
    assert rows[0]["name"] == "'=Sam/../Ö"
    expected = {f"samo-{sam.pk}/1/a.py": b"first", f"samo-{sam.pk}/2/src/a.py": b"second"}
    assert files == expected | {f"{rows[2]['folder']}/a.py": b"late"}


def test_the_api_sets_rules_forms_teams_and_hands_in(app, course, sam, kim):
    task, top = rules_in(course).assignment, f"/api/v1/courses/{course.pk}"
    lead, sams, kims = (app.api(user.username) for user in (course.lead, sam.user, kim.user))
    path = f"{top}/assignments/{task.pk}"

    def send(method, url, **body):
        answer = method(url, body, content_type="application/json")
        assert answer.status_code < 300, answer.text
        return answer.json() if answer.content else None

    send(lead.patch, f"{path}/rules", due_at="2020-07-01T12:00:00", late_percent=1, attempts=1)
    assert send(lead.patch, f"{path}/rules", by_team=True)["due_at"] == "2020-07-01T16:00:00Z"
    send(lead.patch, f"{top}/hand-in-policy", team_size=2)
    team = send(sams.post, f"{top}/teams", name="Red")["id"]
    send(sams.post, f"{top}/teams/{team}/invitations", address=kim.email)
    send(kims.post, f"{top}/teams/{team}/accept")
    options = {"content_type": "application/octet-stream", "headers": {"Idempotency-Key": "k"}}
    first, again = (sams.post(f"{path}/submissions/upload", zipped({"a.py": "1"}), **options).json() for _ in "12")
    assert first["id"] == again["id"]
    assert {author["member_id"]: author["penalty"] for author in first["authors"]} == {sam.pk: 1, kim.pk: None}
    send(lead.post, f"{path}/extensions", team_id=team, due_at=hours(1).isoformat(), extra_attempts=1)
    write(app, sam, task, {"b.py": "2"})
    assert send(sams.post, f"{path}/submissions")["state"] == "frozen"
    listed = lead.get(f"{path}/submissions").json()["items"]
    assert [author["penalty"] for row in listed for author in row["authors"]] == [0, 0, 0, 0]
    assert unzipped(kims.get(f"{top}/submissions/{listed[1]['id']}/archive").content) == {"b.py": b"2"}
    assert kims.get("/api/v1/due").json()["items"][0]["attempts_left"] == 0


def test_export_erasure_and_retention(app, course, sam, kim):
    teams.put(course, course.lead, "Red", [sam, kim])
    alone, together = upload(rules_in(course), sam), upload(rules_in(course, by_team=True), sam)
    [seat] = json.loads("".join(exporting.export(sam.user, by=None)))["courses.Member.user"]
    assert [row["sha256"] for row in seat["submissions"]] == [alone.sha256, together.sha256]
    erasing.wipe(sam.user)
    assert not Member.objects.filter(pk=sam.pk).exists()
    assert list(Submission.objects.all()) == [together]
    assert "Erased person" in app.browser(kim.user).get(together.get_absolute_url()).text
    for days, copies_left in ((729, 1), (731, 0)):
        Course.objects.update(ends_on=day(-days))
        upkeep.daily()
        assert FrozenCopy.objects.count() == copies_left
    assert "no longer keeps the files" in app.browser(kim.user).get(together.get_absolute_url()).text


def test_a_backup_holds_few_copies_in_memory(course, sam):
    """tests/speed/hand_in.py measures a whole backup and restore."""
    task, size, count = rules_in(course).assignment, 2**18, 40
    for _number in range(count):
        submission = task.submissions.create(sender=sam, handed_in_at=timezone.now())
        FrozenCopy.objects.create(submission=submission, archive=bytes(size))
    tracemalloc.start()
    total = sum(len(archive) for [archive] in backups._rows(FrozenCopy, ["archive"]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == size * count
    assert peak < total / 4


def test_on_the_lab_a_worker_collects_once_the_login_node_answers(app, lab, monkeypatch):
    app.use(lab.site())
    course = course_of(app)
    sam, rules = enrol(app, course), rules_in(course, due_at=hours(1))
    app.tick()
    sam.user.refresh_from_db()
    folder, login = rules.assignment.folder, sam.user.cluster_username
    lab.run(f"mkdir -p ~/{folder}; cd ~/{folder}; printf 1 >café.py; touch locked; chmod 0 locked; ln -s ~ link", login)
    with lab.profile(login, "exit"):
        submission = click(app, rules, sam)
        sweep(app)
    assert submission.is_waiting
    assert "No shell could be started" in submission.fault
    sweep(app)
    submission.refresh_from_db()
    assert (files_of(submission), submission.changed) == ({"café.py": b"1"}, [])
    assert set(submission.left_out) == {"link", "locked"}

    # A wait that the lead would have too costs nothing. One that the student's own start-up file causes does.
    monkeypatch.setattr(lateness, "COPIED_AT_ONCE", timedelta())
    course.lead.refresh_from_db()
    lab.run(f"printf 2 >~/{folder}/café.py", login)
    with lab.profile(login, "exit"):
        held = click(app, rules, sam)
        HandInRules.objects.update(due_at=timezone.now())
        with lab.profile(course.lead.cluster_username, "exit"):
            sweep(app)
            sweep(app)
        sweep(app)
        assert not late(held, sam).is_late
        sweep(app)
    sweep(app)
    assert (files_of(held), late(held, sam).days) == ({"café.py": b"2"}, 1)
    assert any("Your login holds up" in message.subject for message in mail.outbox)
    Form(app.browser(course.lead), held.get_absolute_url(), "Let it count from the click").send()
    assert not late(held, sam).is_late
