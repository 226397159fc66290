from django.core.files.uploadedfile import SimpleUploadedFile

from accounts import grants, people
from accounts.models import Grant, User
from courses import approval, members
from courses.models import Course, Member
from tests.support.courses import course_of, enrol, settle
from tests.support.people import configure, day, member, person

TERMS = {"starts_on": day(0), "ends_on": day(90), "gpu_hours": 500, "gpus": 1, "lab_nodes": 0, "lab_hours": 0}
ASKED = TERMS | {"title": "Größe <b>", "term": "Fall", "cluster": "trial", "zone": "Asia/Tokyo"}


def upload(client, course, text, **choices):
    url = f"/courses/{course.pk}/roster/"
    preview = client.post(url, {"file": SimpleUploadedFile("a.csv", text.encode())})
    client.post(url, {"draft": preview.context["draft"], **choices})
    return preview.context["found"]


def states(course):
    return dict(course.members.filter(role="student").values_list("email", "state"))


def test_a_course_is_asked_for_once_and_an_admin_decides(app):
    lead, admin = person("Tess Teacher"), app.browser(app.user("chief", admin=True))
    client = app.browser(lead)
    refused = client.post("/courses/ask/course/", ASKED | {"ends_on": day(-1)})
    assert (refused.status_code, "Größe &lt;b&gt;" in refused.text) == (422, True)
    url = {client.post("/courses/ask/course/", ASKED).url for _click in range(2)}.pop()
    assert (Course.objects.count(), client.get(f"{url}roster/").status_code) == (1, 403)
    assert "Give a reason" in admin.post(f"{url}terms/", {"decline": "1"}).text
    admin.post(f"{url}terms/", TERMS | {"gpu_hours": 300, "approve": "1"})
    assert "decided already" in admin.post(f"{url}terms/", TERMS | {"approve": "1"}).text
    app.tick()
    settle(app)
    course, lead = Course.objects.get(), User.objects.get(pk=lead.pk)
    assert (course.gpu_hours, course.account[:9], lead.role) == (300, "grosse-b-", "instructor")
    assert (lead.grants.get().ends_on, len(people.clusters_for(lead))) == (day(104), 1)


def test_an_admin_does_not_decide_their_own_while_there_is_another(app):
    own, _other = person(role="admin"), person(role="admin")
    url = app.browser(own).post("/courses/ask/project/", ASKED).url
    assert "Another admin must" in app.browser(own).post(f"{url}terms/", TERMS | {"approve": "1"}).text


def test_a_second_roster_changes_only_the_difference_and_drops_only_when_asked(app, mailoutbox):
    configure(app, sign_in={"allowed_domains": ["example.edu"]})
    course = course_of(app)
    lead, known = app.browser(course.lead), person(email="known@example.edu")
    rows = "Name,Email,Section\nAnn,ann@example.edu,A\nKim,KNOWN@example.edu,A\n"
    first = upload(lead, course, f"{rows}Out,o@other.edu,A\nMe,{course.lead.email},A")
    assert [each.reason[:12] for each in first.skipped] == ["Nobody can s", "They are on "]
    settle(app)
    assert states(course) == {"ann@example.edu": "invited", "known@example.edu": "active"}
    second = upload(lead, course, "Name,Email,Section\nAnn,ann@example.edu,B\nNew,new@example.edu,B")
    assert [[str(each) for each in some] for some in (second.added, second.changed, second.absent)] == [
        ["New"],
        ["Ann"],
        ["Kim"],
    ]
    settle(app)
    assert known.grants.get().is_active
    assert sorted(each.to[0] for each in mailoutbox if "invited" in each.subject) == [
        "ann@example.edu",
        "new@example.edu",
    ]

    url = f"/courses/{course.pk}/roster/"
    draft = lead.post(url, {"text": "ann@example.edu, new@example.edu"}).context["draft"]
    late = enrol(app, course)
    lead.post(url, {"draft": draft, "drop": "on"})
    settle(app)
    assert (states(course)["known@example.edu"], states(course)[late.email]) == ("dropped", "active")
    assert (known.grants.get().is_active, course.members.get(name="Ann").section) == (False, "B")
    upload(lead, course, rows)
    settle(app)
    assert Grant.objects.active().filter(user=known).count() == 1


def test_only_a_verified_address_takes_an_invitation_and_no_key_is_needed(app):
    course, student = course_of(app), person("", email="ann@example.edu")
    User.objects.filter(pk=student.pk).update(accepted_policy="")
    student.emailaddress_set.update(verified=False)
    upload(app.browser(course.lead), course, "Name,Email\nAnn Lee,ann@example.edu")
    settle(app)
    client, url = app.browser(student), f"/courses/accept/{course.members.get(name='Ann Lee').pk}/"
    assert (client.post(url).status_code, "invites you" in client.get("/courses/").text) == (404, False)
    student.emailaddress_set.update(verified=True)
    assert all(words in client.get("/courses/").text for words in ("scripts and output", "usage policy"))
    client.post(url)
    app.work()
    student.refresh_from_db()
    assert (student.cluster_username, client.get("/jobs/new/").status_code, student.keys.count()) == ("alee", 200, 0)


def test_the_join_link(app):
    course, first, second = course_of(app), person(), person()
    lead, url = app.browser(course.lead), f"/courses/{course.pk}/people/"

    def link(**fields):
        return lead.post(url, {"link": "on"} | fields, follow=True).context["link"]

    app.browser(first).post(link(approval="on"))
    assert (states(course), app.browser(first).get(course.get_absolute_url()).status_code) == (
        {first.email: "asking"},
        404,
    )
    lead.post(url, {"admit": "all"})
    app.browser(second).post(secret := link())
    assert set(states(course).values()) == {"active"}
    lead.post(url, {"drop": course.members.get(user=second).pk})
    app.browser(second).post(secret)
    assert states(course)[second.email] == "asking"
    link(link="off")
    assert (link() != secret, app.browser(person()).post(secret).status_code) == (True, 404)


def test_access_lapses_after_the_grace_period_unless_there_is_another_grant(app):
    course = course_of(app)
    only, both = enrol(app, course).user, enrol(app, course, user=member(app)).user
    for ended, has_access in ((-14, [1, 1]), (-15, [0, 1]), (5, [1, 1])):
        approval.change(course, course.lead, {"ends_on": day(ended)})
        settle(app)
        grants.warn_and_expire()
        app.work()
        assert [len(people.clusters_for(each)) for each in (only, both)] == has_access
    assert not only.grants.first().is_renewable


def test_a_grant_that_an_admin_ended_stays_ended(app):
    course = course_of(app)
    student = enrol(app, course)
    grants.end(student.grant, by=app.user("chief"))
    members.all_changed(course)
    members.drop(course, course.lead, Member.objects.filter(pk=student.pk))
    settle(app)
    for by, clusters in ((course.lead, 0), (app.user("chief"), 1)):
        members.add(course, by, student.email, "student")
        settle(app)
        assert len(people.clusters_for(student.user)) == clusters


def test_a_student_listed_under_another_address_is_the_same_student(app):
    course = course_of(app)
    student = enrol(app, course)
    student.user.emailaddress_set.create(email="alias@example.edu", verified=True)
    found = upload(app.browser(course.lead), course, "Email,Section\nalias@example.edu,B", drop="on")
    assert (found.added, found.absent, Member.objects.get(pk=student.pk).section) == ([], [], "B")


def test_a_copy_has_the_staff_and_the_assignments_and_no_student(app):
    course = course_of(app)
    assistant, _student, lead = enrol(app, course, "assistant"), enrol(app, course), app.browser(course.lead)
    fields = {
        "title": "Lab 1",
        "source": "gpu-check",
        "is_published": "on",
        "starters": SimpleUploadedFile("a.py", b"1"),
    }
    lead.post(f"/courses/{course.pk}/assignments/new/", fields)
    lead.post(f"/courses/ask/course/?copy={course.pk}", ASKED)
    new = Course.objects.get(state="asked")
    approval.approve(new, app.user("chief"), {})
    settle(app)
    assert {(each.user, each.state) for each in Member.objects.filter(course=new)} == {
        (course.lead, "active"),
        (assistant.user, "active"),
    }
    task = new.assignments.get()
    assert (task.template.is_published, task.template.typed["account"], task.files.get().path) == (
        False,
        [new.account],
        "a.py",
    )
