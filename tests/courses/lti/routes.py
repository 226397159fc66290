"""The rows that the tests of every route, every form and personal data need. No call is made for them."""

from accounts.models import User
from courses.lti import platforms
from courses.lti.models import Identity, Link, Platform

BY_HAND = {
    "name": "Campus LMS",
    "issuer": "https://lms.example.edu",
    "client_id": "portal",
    "login_url": "https://lms.example.edu/auth",
    "oauth_url": "https://lms.example.edu/token",
    "keys_url": "https://lms.example.edu/keys",
}


def values(course, student, sub="s1"):
    platform = Platform.objects.get_or_create(**BY_HAND)[0]
    Identity.objects.create(platform=platform, sub=sub, user=student)
    platforms.make_link(User.objects.get(username="chief"), "Another", ["https://other.example.edu:443"])
    link = Link.objects.create(
        course=course,
        platform=platform,
        deployment="1",
        context_id=course.pk,
        has_course_roles=True,
        roster_url="https://lms.example.edu/roster",
    )
    link.enrolments.create(member=course.members.get(user=student), sub=sub)
    for task in course.assignments.all():
        link.columns.create(assignment=task, terms={})
    return {"platform_id": platform.pk}
