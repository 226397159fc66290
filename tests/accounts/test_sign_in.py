import base64
import re
import subprocess
import time
from urllib.parse import parse_qs, urlsplit

import pytest
from allauth.mfa.totp.internal import auth as totp
from django.test import Client
from onelogin.saml2.utils import OneLogin_Saml2_Utils as Saml

from accounts import people
from accounts.models import User
from tests.support.people import configure, person

PASSWORD = "correct horse battery"


def sign_up(email, client=None):
    return (client or Client()).post("/accounts/signup/", {"name": "Ada L", "email": email, "password1": PASSWORD})


def with_password(role="student"):
    user = person(role=role)
    user.set_password(PASSWORD)
    user.save()
    return user


def sign_in(user, password=PASSWORD):
    client = Client()
    client.last = client.post("/accounts/login/", {"login": user.email, "password": password}, follow=True)
    return client


def code(secret, step=0):
    return totp.format_hotp_value(totp.hotp_value(secret, int(time.time()) // 30 + step))


def test_only_a_verified_address_at_an_allowed_domain_gets_in(app, mailoutbox):
    configure(app, sign_in={"allowed_domains": ["example.edu", "*.Example.org"]})
    for email in ("a@notexample.edu", "a@example.edu.example.com", "a@cs.example.edu", "a@notexample.org"):
        assert "Use your address at example.edu or *.example.org" in sign_up(email).text
    sign_up("alice@CS.example.org", client := Client())
    user = User.objects.get()
    assert sign_in(user).get("/").status_code == 302
    client.post(re.search(r"http://\S+confirm-email\S+", mailoutbox[0].body)[0])
    assert "Four steps" in client.get("/").text
    assert (user.name, user.cluster_username) == ("Ada L", "")
    assert people.operator_user("alice", create=True) != user
    assert people.operator_user("alice@cs.example.org", admin=True) == user


def test_a_forgotten_password_is_replaced_through_a_link_that_works_once(app, mailoutbox):
    user, client, new = with_password(), Client(), "another horse battery"
    client.post("/accounts/password/reset/", {"email": user.email})
    link = re.search(r"http://\S+reset/key\S+", mailoutbox[-1].body)[0]
    form = client.get(link).url
    assert 'name="password2"' in client.get(form).text
    done = client.post(form, {"password1": new, "password2": new}, follow=True).text
    assert "Your password is changed" in done
    assert 'href="/accounts/login/">Sign in' in done
    assert [sign_in(user, each).get("/").status_code for each in (PASSWORD, new)] == [302, 200]
    assert "This link no longer works" in Client().get(link, follow=True).text


def test_sign_up_is_closed_until_the_site_opens_it(app):
    configure(app, sign_in={"allowed_domains": []})
    sign_up("a@example.edu")
    assert not User.objects.exists()


def test_a_site_can_turn_passwords_off(app):
    user = with_password()
    assert sign_in(user).get("/").status_code == 200
    configure(app, sign_in={"passwords": False})
    assert sign_in(user).get("/").status_code == 302


def test_sign_in_and_sign_up_are_rate_limited(app):
    user = with_password()
    for _ in range(5):
        sign_in(user, "wrong")
    assert "Too many failed login attempts" in sign_in(user).last.text
    assert [sign_up("not an address").status_code for _ in range(61)] == [200] * 60 + [429]


def test_a_role_that_needs_a_second_factor(app):
    configure(app, sign_in={"second_factor_roles": ["admin"]})
    assert sign_in(with_password()).get("/").status_code == 200
    admin = with_password("admin")
    first, earlier = sign_in(admin), sign_in(admin)
    assert "Your role needs a second factor" in first.get("/people/", follow=True).text
    secret = first.get("/accounts/2fa/totp/activate/").context["form"].secret
    first.post("/accounts/2fa/totp/activate/", {"code": code(secret)})
    [recovery, *_] = first.get("/accounts/2fa/recovery-codes/").context["unused_codes"]
    assert (first.get("/people/").status_code, earlier.get("/people/").url) == (200, "/accounts/login/")

    for given, status in (("000000x", 302), (code(secret, 1), 200), (recovery, 200), (recovery, 302)):
        client = sign_in(admin)
        client.post("/accounts/2fa/authenticate/", {"code": given})
        assert client.get("/people/").status_code == status
    configure(app, sign_in={"second_factor_roles": []})
    app.browser(person(role="admin")).post(f"/people/{admin.pk}/", {"action": "reset_second_factor"})
    assert sign_in(admin).get("/people/").status_code == 200


def certificate(folder):
    folder.mkdir()
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=idp -keyout key -out cert"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


@pytest.mark.parametrize("is_signed_by_the_campus", [True, False])
def test_saml_takes_only_the_campuss_assertion(app, tmp_path, is_signed_by_the_campus):
    campus, idp = certificate(tmp_path / "campus"), "https://idp.example.edu/"
    provider = {"id": "uni", "title": "Uni", "entity_id": idp, "sso_url": idp, "certificate_file": campus / "cert"}
    configure(
        app,
        sign_in={
            "saml": [provider | {"trust_email": True, "provides_second_factor": True}],
            "second_factor_roles": ["student"],
        },
    )
    client, base = Client(HTTP_HOST="localhost"), "http://localhost/accounts/saml/uni"
    assert "Sign in with Uni" in client.get("/accounts/login/").text
    asked = parse_qs(urlsplit(client.post(f"{base}/login/").url).query)
    request_id = re.search(r' ID="([^"]+)"', Saml.decode_base64_and_inflate(asked["SAMLRequest"][0]).decode())[1]
    now, later = (Saml.parse_time_to_SAML(Saml.now() + offset) for offset in (0, 300))
    attributes = {
        "1.3.6.1.4.1.5923.1.1.1.6": "ada@uni",
        "0.9.2342.19200300.100.1.3": "ada@example.edu",
        "2.5.4.3": "Ada L",
    }
    statement = "".join(
        f'<saml:Attribute Name="urn:oid:{oid}"><saml:AttributeValue>{value}</saml:AttributeValue></saml:Attribute>'
        for oid, value in attributes.items()
    )
    response = f"""<samlp:Response xmlns:samlp="urn:oasis:names:tc:SAML:2.0:protocol" Version="2.0" ID="r1"
        xmlns:saml="urn:oasis:names:tc:SAML:2.0:assertion" IssueInstant="{now}" InResponseTo="{request_id}">
      <saml:Issuer>{idp}</saml:Issuer>
      <samlp:Status><samlp:StatusCode Value="urn:oasis:names:tc:SAML:2.0:status:Success"/></samlp:Status>
      <saml:Assertion ID="a1" Version="2.0" IssueInstant="{now}"><saml:Issuer>{idp}</saml:Issuer>
        <saml:Subject><saml:NameID>x</saml:NameID>
          <saml:SubjectConfirmation Method="urn:oasis:names:tc:SAML:2.0:cm:bearer">
            <saml:SubjectConfirmationData NotOnOrAfter="{later}" Recipient="{base}/acs/" InResponseTo="{request_id}"/>
          </saml:SubjectConfirmation></saml:Subject>
        <saml:Conditions NotOnOrAfter="{later}">
          <saml:AudienceRestriction><saml:Audience>{base}/metadata/</saml:Audience></saml:AudienceRestriction>
        </saml:Conditions>
        <saml:AuthnStatement AuthnInstant="{now}"><saml:AuthnContext>
          <saml:AuthnContextClassRef>urn:example</saml:AuthnContextClassRef></saml:AuthnContext></saml:AuthnStatement>
        <saml:AttributeStatement>{statement}</saml:AttributeStatement>
      </saml:Assertion></samlp:Response>"""
    signer = campus if is_signed_by_the_campus else certificate(tmp_path / "other")
    signed = Saml.add_sign(response, (signer / "key").read_text(), (signer / "cert").read_text())
    client.post(f"{base}/acs/", {"SAMLResponse": base64.b64encode(signed).decode()}, follow=True)
    assert (client.get("/").status_code == 200) == is_signed_by_the_campus
    assert list(User.objects.values_list("name", "email")) == [("Ada L", "ada@example.edu")] * is_signed_by_the_campus
