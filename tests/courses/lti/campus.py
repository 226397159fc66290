"""A portal in the test's process, with a registered platform and a course."""

import re
from datetime import UTC, datetime
from functools import cache
from urllib.parse import parse_qsl, urlsplit

from django.core import mail
from django.test import Client
from django.utils import timezone
from lxml import html
from pylti1p3.dynamic_registration import generate_key_pair

from accounts.models import User
from courses import assignments
from courses.lti import platforms, syncing
from courses.lti.models import Link, Platform, ToolKey
from courses.models import Assignment, Course, HandInRules, Member
from tests.support.forms import Form
from tests.support.people import day, person

DUE = datetime(2031, 4, 30, 21, 59, tzinfo=UTC)
IN_A_WINDOW = {"Sec-Fetch-Dest": "document"}


@cache
def tool_key():
    return generate_key_pair(2048)[0]


class Campus:
    def __init__(self, app, lms):
        self.app, self.lms, self.admin = app, lms, app.user("chief", admin=True)
        ToolKey.objects.get_or_create(pk=1, pem=tool_key())
        lms.tool_keys = Client().get("/lti/jwks").json()
        assert (
            Client().get(lms.registration_address(platforms.make_link(self.admin, "LMS", [lms.url]))).status_code == 200
        )
        self.platform = Platform.objects.get(client_id=lms.client_id)
        self.lead = person("Tess Teacher")
        terms = {"starts_on": day(-30), "ends_on": day(60), "gpu_hours": 100, "gpus": 1, "cluster": "trial"}
        self.course = Course.objects.create(
            kind="course", title="ML 101", lead=self.lead, state="approved", account=lms.client_id, **terms
        )
        self.course.members.create(user=self.lead, email=self.lead.email, role="instructor", state="active")
        self.tess, self.teacher = lms.add("Tess Teacher", self.lead.email, "instructor"), app.browser(self.lead)
        self.page = f"/courses/{self.course.pk}/lti/"

    def begin(self, browser, who, *link, **options):
        """Return the fields that the platform has the browser post."""
        begun = browser.get(self.lms.launch_address(who, *link, **options), headers=IN_A_WINDOW)
        return self.lms.sign(dict(parse_qsl(urlsplit(begun.url).query)))

    def arrival(self, browser, who, *link, **options):
        """Return the address to which the launch leads. The post comes from another site, and so has no cookies."""
        answer = Client(enforce_csrf_checks=True).post("/lti/launch", self.begin(browser, who, *link, **options))
        assert answer.status_code == 303, words(answer)
        assert not answer.cookies
        return answer.url

    def launch(self, browser, who, *link, **options):
        return browser.get(self.arrival(browser, who, *link, **options), follow=True)

    def link(self, *, roster=False):
        page = press(self.teacher, self.launch(self.teacher, self.tess), "Connect and go on")
        assert path(press(self.teacher, page, "Link the courses", **{} if roster else {"roster": []})) == self.home
        return self

    @property
    def home(self):
        return self.course.get_absolute_url()

    def student(self, name="Ada Lovelace"):
        """Someone who has an account, and has launched. Return them on the platform and in the course."""
        who, browser = self.lms.add(name, (user := person(name)).email), self.app.browser(user)
        press(browser, self.launch(browser, who), "Connect and go on")
        return who, Member.objects.get(course=self.course, user=user)

    def assignment(self, title="Lab 1"):
        fields = {"title": title, "instructions": "", "locked": [], "is_published": True, "starters": []}
        assignments.save(task := Assignment(course=self.course), fields, {})
        HandInRules.objects.update_or_create(assignment=task, defaults={"points": 20, "due_at": DUE})
        return task

    def deep_link(self, task):
        page = self.launch(self.teacher, self.tess, deep_link=True)
        page = press(self.teacher, page, "Add the link", assignment=task.pk)
        self.lms.take_deep_link(html.fromstring(page.text).xpath("//input[@name='JWT']/@value")[0])

    def sync(self):
        """Let the worker have the turn that is due within the minute."""
        Link.objects.filter(marks_failures=0).update(marks_due_at=timezone.now())
        syncing.queue_due()
        self.work()

    def work(self):
        self.app.tasks[:] = [task for task in self.app.tasks if task[0] == "sync_lti"]
        while self.app.tasks and self.app.tasks[0][0] == "sync_lti":
            syncing.sync(*self.app.tasks.pop(0)[1])

    def press(self, button):
        assert Form(self.teacher, self.page, button).send().status_code == 302
        self.work()

    def shown(self):
        return words(self.teacher.get(self.page))


def path(page):
    return page.wsgi_request.path


def words(page):
    return " ".join(" ".join(html.fromstring(page.text).xpath("//main//text()")).split())


def press(browser, page, button, **typed):
    answer = Form(browser, page.wsgi_request.get_full_path(), button, page).send(**typed)
    return browser.get(answer.url, follow=True) if answer.status_code == 302 else answer


def signed_in(browser):
    return User.objects.filter(pk=browser.session.get("_auth_user_id")).first()


def sign_in(browser, page, user):
    user.set_password("a long password")
    user.save(update_fields=["password"])
    return press(browser, page, "Sign in", login=user.email, password="a long password")


def mailed_code():
    return re.search(r"Your code is (\w+)", mail.outbox[-1].subject)[1]
