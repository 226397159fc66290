"""Mail goes from PORTAL_EMAIL_URL, through a mail server, into a mailbox."""

import re

import pytest
from aiosmtpd.smtp import AuthResult

from accounts import notices
from operations.findings import Fault
from operations.probes.services import mail_server
from portal import environment
from tests.accounts.test_sign_in import sign_up
from tests.portal.test_tls import serving
from tests.support import opensmtpd
from tests.support.certificates import self_signed
from tests.support.mail import MailServer
from tests.support.people import person


@pytest.fixture
def use_url(settings, monkeypatch, tmp_path):
    def use(url):
        monkeypatch.setenv("PORTAL_EMAIL_URL", url)
        for name, value in ({"EMAIL_FILE_PATH": None} | environment.mail(tmp_path)).items():
            setattr(settings, name, value)

    return use


def test_opensmtpd_delivers_mail_whole_and_its_refusal_is_told(app, use_url):
    with opensmtpd.running("ada@example.edu", "zoe@example.edu") as server:
        use_url(server.url)
        client = sign_up("ada@example.edu").client
        confirmation = server.wait_for("ada@example.edu", "Confirm")
        client.post(re.search(r"http://\S+confirm-email\S+", confirmation.get_content())[0])
        assert client.get("/").status_code == 200

        unknown, zoe = person(), person(email="zoe@example.edu")
        subject, body = "Zoë’s job has ended: " + " ".join(["模型"] * 30), f"Größe\n.\n.hidden\n{'x' * 3000}"
        for user in (unknown, zoe):
            notices.notify(user, subject, body)
        app.work()
        message = server.wait_for(zoe.email, "Zoë")
        assert message["Subject"].strip() == f"[GPU Portal] {subject}"
        assert message.get_content().startswith(body)
        assert "The mail server answered: 5" in unknown.notices.get().mail_error
        assert not notices.mail_is_due()


@pytest.mark.parametrize(("scheme", "option"), [("smtp+tls", "tls_context"), ("smtp+ssl", "ssl_context")])
@pytest.mark.filterwarnings("ignore:Requiring AUTH while not requiring TLS")  # It overlooks TLS from the first byte.
def test_the_password_in_the_address_is_sent_over_tls(settings, use_url, monkeypatch, tmp_path, scheme, option):
    def check(_server, _session, _envelope, _mechanism, given):
        return AuthResult(success=given == (b"portal", b"p@ss/word"), handled=False)

    certificate, key = self_signed(tmp_path, "server", "127.0.0.1")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    options = {option: serving(certificate, key), "auth_require_tls": option == "tls_context"}
    with MailServer(settings).running(authenticator=check, auth_required=True, **options) as server:
        use_url(f"{scheme}://portal:wrong@127.0.0.1:{server.port}")
        with pytest.raises(Fault, match="535"):
            mail_server("ada@example.edu")
        use_url(f"{scheme}://portal:p%40ss%2Fword@127.0.0.1:{server.port}")
        mail_server("ada@example.edu")
    assert server.recipients == ["ada@example.edu"]
