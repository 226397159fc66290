"""A restore gives back no place in a course, no wider terms and no earlier way of signing in."""

import re
import time
from datetime import timedelta

from allauth.mfa.models import Authenticator
from allauth.mfa.recovery_codes.internal.auth import RecoveryCodes
from allauth.mfa.totp.internal.auth import TOTP, generate_totp_secret
from allauth.socialaccount.models import SocialAccount
from django.db import connection
from django.utils import timezone

from accounts import administering
from accounts.models import User
from courses import approval, members
from courses.models import Course, Member
from jobs.webhooks import sending as webhooks
from jobs.webhooks.models import Webhook
from tests.accounts.test_sign_in import PASSWORD, sign_in, with_password
from tests.operations.test_backups import backup
from tests.operations.test_restoring import restore
from tests.support.courses import course_of, enrol, settle
from tests.support.people import configure, day, member, person


def test_courses_keep_their_later_losses_and_none_of_their_gains(app):
    course, closed, admin = course_of(app), course_of(app, title="Other"), app.user("chief")
    dropped, stays, in_closed = enrol(app, course), enrol(app, course), enrol(app, closed)
    dropped_staff, demoted = enrol(app, course, "assistant"), enrol(app, course, "instructor")
    members.add(course, course.lead, "invited@example.edu", "student")
    members.set_link(course, is_on=True, needs_approval=False)
    data = backup()
    gone = [dropped.email, dropped_staff.email, "invited@example.edu"]
    members.drop(course, course.lead, Member.objects.filter(email__in=gone))
    members.add(course, course.lead, demoted.email, "student")
    members.add(course, course.lead, stays.email, "assistant")
    members.set_link(course, is_on=False, needs_approval=True)
    approval.change(course, admin, {"gpus": 1, "job_hours": 3, "gpu_hours": 500})
    approval.set_closed(closed, admin, True)

    for _attempt in range(2):
        assert "other limit: 2" in restore(data)
        assert set(course.members.filter(state="dropped").values_list("email", flat=True)) == set(gone)
        for place in (dropped, dropped_staff, in_closed):
            assert not place.user.grants.active().exists()
        settle(app)
        assert list(course.members.exclude(role="student").filter(state="active")) == [
            course.members.get(user=course.lead)
        ]
        assert stays.user.grants.active().values_list("gpus", "hours").get() == (1, 3)
        course.refresh_from_db()
        assert (course.join_secret, course.join_needs_approval, course.gpu_hours) == ("", True, 100)
        assert not Course.objects.get(pk=closed.pk).is_open
    assert restore(data, as_it_was=True) == ""
    assert Course.objects.get(pk=closed.pk).is_open


def test_a_link_that_was_only_replaced_stays_replaced_and_an_older_database_takes_nothing(app):
    course = course_of(app)
    older = backup()
    members.set_link(course, is_on=True, needs_approval=True)
    time.sleep(1)  # A backup's time is kept to the second, so these acts would count as later ones.
    data = backup()
    for is_on in (False, True):
        members.set_link(course, is_on=is_on, needs_approval=True)
    secret = Course.objects.get().join_secret
    restore(data)
    assert Course.objects.get().join_secret == secret

    time.sleep(1)
    newer = backup()
    restore(older, as_it_was=True)
    assert restore(newer) == ""
    assert Course.objects.get().join_secret == secret


def test_courses_are_read_from_a_database_that_cannot_close_them(app):
    course = course_of(app)
    student, data = enrol(app, course), backup()
    members.drop(course, course.lead, Member.objects.all())
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE courses_course DROP COLUMN closed_at")
    restore(data)
    assert Member.objects.get(pk=student.pk).state == "dropped"


def test_a_grant_keeps_its_narrower_terms_and_a_removed_webhook_stays_removed(app):
    configure(app, api={"webhook_hosts": ["hooks.example.edu"]})
    user = member(app, gpus=4)
    webhooks.add(user, "https://hooks.example.edu/a")
    grant, data = user.grants.get(), backup()
    changes = {"gpus": 1, "hours": 2, "qos": "short", "ends_on": day(90)}
    administering.change_grant(grant, grant.terms | changes, by=person(role="admin"))
    webhooks.remove(Webhook.objects.get())
    restore(data)
    assert user.grants.values(*changes).get() == changes | {"ends_on": day(60)}
    assert not Webhook.objects.exists()


def test_earlier_ways_of_signing_in_stay_shut(app, mailoutbox):
    changer, mover, leaver, reset, recovered = (with_password() for _ in range(5))
    new = "another horse battery"
    Authenticator.objects.create(user=reset, type="totp", data={"secret": "LOST"})
    TOTP.activate(recovered, generate_totp_secret())
    codes = RecoveryCodes.activate(recovered)
    Authenticator.objects.update(created_at=timezone.now() - timedelta(days=1))
    provider = {"id": "campus", "title": "Campus", "server_url": "https://login.example.edu", "client_id": "portal"}
    (secret := app.settings.DATA_DIR / "secret").write_text("unused")
    configure(app, sign_in={"oidc": [provider | {"client_secret_file": secret}]})
    account = SocialAccount.objects.create(user=leaver, provider="campus", uid="1")
    data = backup()

    sign_in(changer).post("/accounts/password/change/", {"oldpassword": PASSWORD, "password1": new, "password2": new})
    (client := sign_in(mover)).post("/accounts/email/", {"email": "moved@example.edu", "action_add": ""})
    client.post(re.search(r"http://\S+confirm-email\S+", mailoutbox[-1].body)[0])
    sign_in(leaver).post("/accounts/3rdparty/", {"account": account.pk})
    administering.reset_second_factor(reset, by=person(role="admin"))
    Authenticator.objects.create(user=reset, type="totp", data={"secret": "NEW"})
    spent = codes.get_unused_codes()[0]
    sign_in(recovered).post("/accounts/2fa/authenticate/", {"code": spent})

    for _attempt in range(2):
        restore(data)
        assert User.objects.get(pk=changer.pk).check_password(new)
        assert list(mover.emailaddress_set.values_list("email", "verified")) == [("moved@example.edu", True)]
        assert User.objects.get(pk=mover.pk).email == "moved@example.edu"
        assert not SocialAccount.objects.exists()
        assert Authenticator.objects.get(user=reset).data == {"secret": "NEW"}
        assert spent not in Authenticator.objects.get(user=recovered, type="recovery_codes").wrap().get_unused_codes()
