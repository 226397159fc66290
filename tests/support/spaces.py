"""Short ways to a course whose space exists."""

from courses import spaces
from courses.models import Course
from jobs import presets
from jobs.forms import DEFAULTS
from tests.support.courses import course_of, settle
from workspace.spaces import tending
from workspace.spaces.models import Space


def keep(app):
    settle(app)
    spaces.queue_clusters()
    app.work()


def course_with_space(app, lead=None, **terms):
    key = course_of(app, lead, **terms).pk
    keep(app)
    return Course.objects.select_related("space", "lead").get(pk=key)


def tended(app, space):
    tending.ask(space)
    app.work()
    return Space.objects.get(pk=space.pk)


def publish(app, course, by=None, is_published=True, **typed):
    """Return why the page refuses an assignment with this job, or nothing if it has saved it."""
    by = by or course.lead
    source = presets.save(
        by, "Mine", {name: [value] for name, value in (DEFAULTS | {"command": "true"} | typed).items()}
    )
    before = course.assignments.count()
    sent = {"title": "Lab", "source": source.pk} | ({"is_published": "on"} if is_published else {})
    page = app.browser(by).post(f"/courses/{course.pk}/assignments/new/", sent)
    assert course.assignments.count() == before + (page.status_code == 302)
    return "" if page.status_code == 302 else " ".join(page.context["form"].non_field_errors())
