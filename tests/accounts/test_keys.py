import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command

from accounts import keys
from accounts.models import SshKey
from tests.support.people import day, person


def test_paste_upload_and_remove(app, new_key):
    browser, first, second = app.browser(user := person()), new_key(), new_key()
    for _click in range(2):
        browser.post("/keys/", {"text": first.public, "label": "<b>work</b>", "expires_on": day(5)})
    browser.post("/keys/", {"file": SimpleUploadedFile("id.pub", second.public.encode("utf-16"))})
    assert list(user.keys.values_list("fingerprint", "label", "expires_on")) == [
        (first.fingerprint, "<b>work</b>", day(5)),
        (second.fingerprint, "me@laptop", None),
    ]
    assert "&lt;b&gt;work" in browser.get("/keys/").text
    browser.post(f"/keys/{user.keys.first().pk}/remove/")
    assert list(user.audit_events.values_list("action", flat=True)[:3]) == ["key.removed", "key.added", "key.added"]


@pytest.mark.parametrize("way", ["text", "label", "expires_on", "file", "api"])
def test_a_private_key_is_not_stored_logged_or_echoed(app, new_key, caplog, capsys, way):
    caplog.set_level("DEBUG")
    private = new_key().path.read_text()
    if way == "api":
        response = app.api("alice").post("/api/v1/keys", {"public_key": private}, "application/json")
    else:
        value = SimpleUploadedFile("id", private.encode("utf-16")) if way == "file" else private
        response = app.browser(person()).post("/keys/", {way: value})
    assert response.status_code == 422
    assert "Make a new key pair" in response.text or way == "expires_on"
    call_command("dumpdata", "accounts", "sessions")
    assert private.splitlines()[2] not in response.text + caplog.text + capsys.readouterr().out


def test_a_refused_key_stays_in_the_form(app, new_key):
    key = new_key()
    keys.add(person(), key.public)
    response = app.browser(person()).post("/keys/", {"text": key.public, "label": "mine"})
    assert all(words in response.text for words in ("Another person has added", key.public.strip(), 'value="mine"'))


def test_the_api_adds_a_key(app, new_key):
    key, api = new_key(), app.api("alice")
    assert (
        api.post("/api/v1/keys", {"public_key": key.public}, "application/json").json()["fingerprint"]
        == key.fingerprint
    )
    assert api.get("/api/v1/keys").json()["count"] == 1
    assert app.api("bob").get("/api/v1/keys").json()["count"] == 0
    assert app.api("bob").post("/api/v1/keys", {"public_key": key.public}, "application/json").status_code == 422
    statuses = {api.post("/api/v1/keys", {"public_key": "x"}, "application/json").status_code for _ in range(31)}
    assert statuses == {422, 429}


def test_a_key_expires_once_and_its_holder_is_told(app, new_key):
    keys.add(user := person(), new_key().public, expires_on=day(0))
    keys.expire_due()
    assert SshKey.objects.usable().count() == 1
    SshKey.objects.update(expires_on=day(-1))
    assert SshKey.objects.usable().count() == 0
    keys.expire_due()
    keys.expire_due()
    assert user.notices.filter(subject="An SSH key has expired").count() == 1
