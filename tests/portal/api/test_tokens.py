import re
from datetime import timedelta
from types import SimpleNamespace

from django.test import Client
from django.utils import timezone

from accounts import tokens
from accounts.models import ApiToken, AuditEvent, User
from portal.api import guard
from tests.portal.api.calling import Caller
from tests.portal.api.routes import operations
from tests.support.forms import Form
from tests.support.people import configure, person

FORM = {"name": "<b>laptop", "days": 30, "jobs": "jobs:read"}


def made_on_the_page(browser):
    response = browser.post("/tokens/", FORM)
    assert "no-store" in response["Cache-Control"]
    return Client(headers={"Authorization": f"Bearer {response.context['secret']}"}), response.context["secret"]


def test_a_token_is_shown_once_stored_hashed_and_revoked(app):
    browser = app.browser("alice")
    api, secret = made_on_the_page(browser)
    assert api.get("/api/v1/me").json()["token"]["scopes"] == ["jobs:read"]
    token, page = ApiToken.objects.get(), browser.get("/tokens/").text
    assert (token.expires_at - timezone.now()).days == 29
    assert ("&lt;b&gt;laptop" in page, "Never used" in page) == (True, False)
    assert secret[4:] not in f"{page}{ApiToken.objects.values()[0]}{list(AuditEvent.objects.values())}"
    browser.post(f"/tokens/{token.pk}/revoke/")
    assert api.get("/api/v1/me").json()["code"] == "unauthorized"

    for wrong, words in (({"days": 366}, "1 to 365 days"), ({"jobs": ""}, "at least one"), ({"jobs": "x"}, "valid")):
        response = browser.post("/tokens/", FORM | wrong)
        assert (response.status_code, words in response.text, "laptop" in response.text) == (422, True, True)
    assert not ApiToken.objects.exists()


def test_the_forms_defaults_leave_out_an_admins_report_on_everyone(app):
    page = Form(app.browser(app.user("chief", admin=True)), "/tokens/", "Make the token").send(name="laptop")
    api = Client(headers={"Authorization": f"Bearer {page.context['secret']}"})
    assert api.get("/api/v1/me").json()["token"]["scopes"] == ["jobs:write", "files:read", "submissions:write"]


def test_each_operation_needs_the_scope_that_is_described(app):
    alice = app.user("alice")
    lacking = {}
    for scope in tokens.SCOPES:  # Writing includes reading.
        lacking[scope] = Caller(alice, scopes=set(tokens.SCOPES) - {scope, scope.replace(":read", ":write")})
    free = {name for name, (_method, _path, each) in operations().items() if not each["x-scope"]}
    assert free == {"get_me", "get_limits", "list_clusters", "list_nodes", "list_queue"}
    for method, path, each in operations().values():
        if scope := each["x-scope"]:
            route = re.sub(r"{\w+}", "1", path.removeprefix("/api/v1/"))
            assert f"needs the scope {scope}" in lacking[scope].refusal(f"{method.upper()} {route}", status=403)
    assert Caller(alice, scopes=["jobs:write"])("GET jobs")["count"] == 0


def test_a_token_ends_with_its_time_or_when_its_holder_comes_to_need_a_second_factor(app):
    configure(app, sign_in={"second_factor_roles": ["admin"]})
    from_page, from_server = made_on_the_page(app.browser("alice"))[0], Caller(app.user("alice"))
    assert from_page.get("/api/v1/jobs").status_code == 200
    User.objects.update(role="admin")
    assert "second factor" in from_page.get("/api/v1/jobs").json()["detail"]
    assert from_server("GET me")["role"] == "admin"
    ApiToken.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    assert from_server.refusal("GET me", status=401).startswith("token_expired")


def test_the_rate_is_one_persons_over_all_their_tokens(app, monkeypatch):
    configure(app, api={"calls_per_minute": 3})
    monkeypatch.setattr(guard, "time", SimpleNamespace(time=lambda: now))
    first, second, bob = Caller(app.user("alice")), Caller(app.user("alice")), Caller(app.user("bob"))
    for now in (6015, 6075):  # noqa: B007
        answers = [each.client.get("/api/v1/me") for each in (first, second, first, second, bob)]
        assert [each.status_code for each in answers] == [200, 200, 200, 429, 200]
        assert (answers[3]["Retry-After"], answers[3].json()["code"]) == ("45", "too_many")


def test_every_error_has_one_shape(app, monkeypatch):
    alice = Caller(app.user("alice"))
    assert alice.refusal("POST nowhere/at/all", status=404).startswith("not_found")
    assert alice.refusal("PUT me", status=405) == "wrong_method: This route takes GET."
    assert alice.refusal(f"GET jobs?offset={2**70}").startswith("invalid: offset")
    assert alice.refusal("POST problems", {"text": "a", "txet": "b"}).startswith("invalid: txet")
    assert alice.refusal("POST problems", '{"text": "\\ud800"}', 400).startswith("bad_request")
    assert alice.refusal("GET reports/courses", status=403).startswith("forbidden")
    assert Caller(person()).refusal("GET jobs", status=401).startswith("no_access")
    monkeypatch.setattr("accounts.applying.policy_text", lambda: {}["a secret"])
    assert re.fullmatch("server_error: (?!.*secret).*", alice.refusal("GET policy", status=500))
