"""Sign-up and notices against a real mail server that is down, or refuses."""

import re
from datetime import timedelta

from django.test import Client
from django.utils import timezone
from lxml import html

from accounts import notices
from accounts.models import Notice, User
from tests.accounts.test_sign_in import PASSWORD, sign_in, sign_up, with_password
from tests.support.forms import Form
from tests.support.mail import MailServer
from tests.support.people import person


def test_a_sign_up_whose_mail_failed_says_so_and_the_next_sign_in_sends_it(app, settings):
    server, client = MailServer(settings), Client()
    answer = sign_up("ada@example.edu", client)
    assert answer.status_code == 503
    assert "Nothing has gone to ada@example.edu" in answer.text
    with server.running():
        client = sign_in(User.objects.get())
    assert "Open the link in our latest mail" in client.last.text
    client.post(re.search(r"http://\S+confirm-email\S+", server.messages[0].get_content())[0])
    assert client.get("/").status_code == 200


def test_a_refused_address_and_a_password_reset_are_not_called_sent(app, settings):
    user, server = with_password(), MailServer(settings)
    assert "could not be sent" in Client().post("/accounts/password/reset/", {"email": user.email}).text
    with server.running():
        server.replies["typo@example.edu"] = "550 No such user"
        assert "550 No such user" in sign_up("typo@example.edu").text


def test_a_change_is_made_though_the_mail_about_it_fails(app, settings):
    client, new = sign_in(user := with_password()), "another horse battery"
    MailServer(settings)
    form = {"oldpassword": PASSWORD, "password1": new, "password2": new}
    assert "reports this change could not be sent" in client.post("/accounts/password/change/", form, follow=True).text
    assert sign_in(user, new).get("/").status_code == 200


def test_one_refused_notice_holds_up_no_other_and_only_a_delay_is_tried_again(app, settings, monkeypatch):
    delayed, refused, fine = (person() for _ in range(3))
    for user in (delayed, refused, fine):
        notices.notify(user, "News", "")
    with MailServer(settings).running() as server:
        server.replies = {delayed.email: "450 Later", refused.email: "550 No such user"}
        notices.send_due_mail()
        assert server.recipients == [fine.email]
        assert not notices.mail_is_due()
        server.replies, later = {}, timezone.now() + timedelta(minutes=3)
        monkeypatch.setattr(timezone, "now", lambda: later)
        notices.send_due_mail()
    assert server.recipients == [fine.email, delayed.email]
    assert "550 No such user" in app.browser(person(role="admin")).get(f"/people/{refused.pk}/").text


def test_a_clock_that_is_set_back_holds_up_no_mail(app, settings, monkeypatch):
    server, user = MailServer(settings), person()
    notices.notify(user, "Tried while the server was down", "")
    notices.send_due_mail()
    notices.notify(user, "Not yet tried", "")
    earlier = timezone.now() - timedelta(minutes=10)
    monkeypatch.setattr(timezone, "now", lambda: earlier)
    with server.running():
        app.tick()
    assert server.recipients == [user.email] * 2
    assert not Notice.objects.exclude(mail_due_at=None).exists()


def test_a_sign_up_just_after_another_claims_no_mail_and_looks_the_same(app, mailoutbox):
    def page(email):
        client = Client()
        answer = client.get(sign_up(email, client).url)
        return " ".join(html.fromstring(answer.text).find(".//body").text_content().split())

    first, again, registered = page("ada@example.edu"), page("ada@example.edu"), page(person().email)
    assert len(mailoutbox) == 2
    assert first == again == registered
    assert "if one has just gone to yours, no second is sent" in again


def test_the_page_of_a_pending_address_has_no_inline_style_and_can_cancel_it(app):
    client = sign_in(user := with_password())
    page = Form(client, "/accounts/email/", "Change to this address").send(email="new@example.edu")
    text = client.get(page.url).text
    assert "A mail has gone to new@example.edu" in text
    assert html.fromstring(text).xpath("//*[@style]") == []
    Form(client, "/accounts/email/", "Cancel the change").send()
    assert user.emailaddress_set.get().email == user.email
