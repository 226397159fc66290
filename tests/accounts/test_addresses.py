"""One address is one person's, and a person can change theirs."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from allauth.account.models import EmailAddress
from allauth.mfa.models import Authenticator
from django.db import connection
from django.test import Client

from accounts import administering, audit, people
from accounts.adapters import AccountAdapter
from accounts.models import AuditEvent, User
from operations.personal import erasing
from tests.accounts.test_sign_in import PASSWORD, code, sign_in, sign_up, with_password
from tests.support.people import person

NEW = "new@example.edu"


def confirm(client, mailoutbox):
    [*_, link] = (found[0] for mail in mailoutbox if (found := re.search(r"http://\S+confirm-email\S+", mail.body)))
    return client.post(link)


def add_second_factor(client):
    secret = client.get("/accounts/2fa/totp/activate/").context["form"].secret
    client.post("/accounts/2fa/totp/activate/", {"code": code(secret)})


def ask_to_change(client):
    return client.post("/accounts/email/", {"email": NEW, "action_add": ""})


def test_signing_up_with_a_registered_address_mails_its_owner_and_tells_the_visitor_nothing(app, mailoutbox):
    user = with_password()
    assert sign_up(user.email.upper()).url == sign_up(NEW).url
    assert mailoutbox[0].to == [user.email]
    assert "/accounts/password/reset/" in mailoutbox[0].body
    assert User.objects.count() == 2


def test_two_sign_ups_at_once_make_one_person(app, mailoutbox, monkeypatch):
    both_checked, name = threading.Barrier(2), AccountAdapter.new_user

    def new_user(self, request):
        both_checked.wait(20)
        return name(self, request)

    def send(_click):
        try:
            return sign_up(NEW).url
        finally:
            connection.close()

    monkeypatch.setattr(AccountAdapter, "new_user", new_user)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(send, range(2))) == ["/accounts/confirm-email/"] * 2
    confirm(Client(), mailoutbox)
    assert sign_in(User.objects.get()).get("/").status_code == 200


def test_someone_with_no_address_or_password_can_set_a_second_factor_long_after_signing_in(app):
    user = people.operator_user("ada", create=True)
    add_second_factor(app.browser(user))
    assert Authenticator.objects.filter(user=user, type="totp").exists()


def test_an_address_is_changed_with_a_second_factor_on_and_the_history_follows(app, mailoutbox):
    client, admin = sign_in(user := with_password()), person(role="admin")
    add_second_factor(client)
    audit.record("course.invited", admin, admin, f"{user.email} as student")
    ask_to_change(client)
    confirm(client, mailoutbox)
    assert User.objects.get(pk=user.pk).email == NEW

    browser = app.browser(admin)
    see_all = re.search(r'href="(/audit/\?[^"]+)"', browser.get(f"/people/{user.pk}/").text)[1]
    for url in (see_all, f"/audit/?q={NEW}"):
        actions = {event.action for event in browser.get(url).context["page"]}
        assert actions == {"policy.accepted", "second_factor.added", "address.changed"}
    administering.suspend(user, "They asked.", by=admin)
    erasing.erase(user, by=admin)
    assert not AuditEvent.objects.filter(detail__contains=user.email).exists()


@pytest.mark.parametrize("asks_for_a_password_first", [False, True])
def test_a_change_that_is_not_confirmed_does_not_bar_the_addresss_owner(app, mailoutbox, asks_for_a_password_first):
    ask_to_change(sign_in(squatter := with_password()))
    if asks_for_a_password_first:
        Client().post("/accounts/password/reset/", {"email": NEW})
        assert "/reset/key/" not in mailoutbox[-1].body
    sign_up(NEW)
    assert EmailAddress.objects.get(email=NEW).user != squatter


@pytest.mark.parametrize("way", ["page", "command"])
def test_a_sign_up_that_was_never_confirmed_gives_way_to_whoever_has_the_address(app, mailoutbox, settings, way):
    settings.ACCOUNT_RATE_LIMITS = {"confirm_email": None}
    sign_up(NEW)
    client = sign_in(user := with_password())
    if way == "page":
        ask_to_change(client)
        confirm(client, mailoutbox)
    else:
        people.operator_user(user.username, email=NEW)
    assert User.objects.get(email=NEW) == user
    assert Client().post("/accounts/login/", {"login": NEW, "password": PASSWORD}).url == "/"
