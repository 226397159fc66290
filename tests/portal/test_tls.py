"""The broker, the database, the mail server and the directory must each show a trusted certificate for their name."""

import contextlib
import shutil
import socket
import ssl
import threading

import psycopg
import pytest
from django.core.exceptions import ImproperlyConfigured

from accounts import mailing
from accounts.provisioning import directory
from clusters.site.people import Ldap
from portal import environment
from schedulers.errors import Unavailable
from tests.support import free_port, need
from tests.support.certificates import self_signed
from tests.support.mail import MailServer
from tests.support.services import daemon


@pytest.fixture(params=["trusted", "unknown", "for another host"])
def shown(request, tmp_path, monkeypatch):
    """The certificate and key of a server on loopback, and whether a client should take them."""
    paths = self_signed(tmp_path, "server", "192.0.2.1" if request.param == "for another host" else "127.0.0.1")
    trusted = self_signed(tmp_path, "other")[0] if request.param == "unknown" else paths[0]
    monkeypatch.setenv("SSL_CERT_FILE", str(trusted))
    return *paths, request.param == "trusted"


def serving(certificate, key):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


@contextlib.contextmanager
def listener(certificate, key, *, before_tls=lambda plain: None):
    """Yields its port, and a list that gets what a client sends once the handshake is over."""
    heard = []

    def serve():
        with contextlib.suppress(OSError), server.accept()[0] as plain:
            before_tls(plain)
            with serving(certificate, key).wrap_socket(plain, server_side=True) as link:
                heard.append(link.recv(4096))

    with socket.create_server(("127.0.0.1", 0)) as server:
        (thread := threading.Thread(target=serve, daemon=True)).start()
        yield server.getsockname()[1], heard
        thread.join(20)


def test_the_broker(portal, shown, monkeypatch):
    need("Redis", shutil.which("redis-server"))
    certificate, key, is_good = shown
    port = free_port()
    tls = ["--tls-port", str(port), "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
    send = "from core.dispatch import *; send_to_celery(Task('tick'), with_result=True).state; print('It was sent.')"
    portal.env |= {"PORTAL_BROKER_URL": f"rediss://127.0.0.1:{port}/0"}
    portal.env["SSL_CERT_FILE"] = ssl.get_default_verify_paths().cafile
    with daemon(["redis-server", "--bind", "127.0.0.1", "--port", "0", "--save", "", *tls], port):
        done = portal.command("manage", "shell", "-c", send)
    assert ("It was sent." in done.stdout) == is_good, done.stderr
    assert ("certificate verify failed" in done.stderr) != is_good


@pytest.mark.parametrize("option", ["ssl_cert_reqs=none", "ssl_cert_reqs=CERT_OPTIONAL", "ssl_check_hostname=false"])
def test_the_brokers_address_cannot_turn_that_off(monkeypatch, option):
    monkeypatch.setenv("PORTAL_BROKER_URL", f"rediss://broker.example.edu/0?{option}")
    with pytest.raises(ImproperlyConfigured, match="ssl_ca_certs"):
        environment.broker_url()


def database_options(monkeypatch, tmp_path, rest):
    monkeypatch.setenv("PORTAL_DATABASE_URL", f"postgresql://portal@{rest}")
    options = environment.database(tmp_path)["OPTIONS"]
    return {name: value for name, value in options.items() if name.startswith("ssl")}


@pytest.mark.parametrize(
    ("rest", "mode"),
    [
        ("db.example.edu/portal", "verify-full"),
        ("192.0.2.1/portal", "verify-full"),
        ("db.example.edu/portal?sslmode=disable", "disable"),
        ("database:5432/portal", None),
        ("127.0.0.1/portal", None),
    ],
)
def test_a_database_on_another_machine_needs_tls(monkeypatch, tmp_path, rest, mode):
    assert database_options(monkeypatch, tmp_path, rest).get("sslmode") == mode


def test_the_database(shown, monkeypatch, tmp_path):
    certificate, key, is_good = shown
    options = database_options(monkeypatch, tmp_path, "127.0.0.1/portal?sslmode=require")
    with (
        listener(certificate, key, before_tls=lambda plain: (plain.recv(8), plain.sendall(b"S"))) as (port, heard),
        pytest.raises(psycopg.OperationalError),
    ):
        psycopg.connect(host="127.0.0.1", port=port, user="portal", gssencmode="disable", **options)
    assert (b"portal" in b"".join(heard)) == is_good


def test_the_directory(shown, tmp_path):
    certificate, key, is_good = shown
    (tmp_path / "password").write_text("the password")
    places = dict.fromkeys(("bind_dn", "people_dn", "groups_dn"), "dc=example")
    with listener(certificate, key) as (port, heard):
        config = Ldap(url=f"ldaps://127.0.0.1:{port}", password_file=tmp_path / "password", **places)
        with pytest.raises(Unavailable), directory.opened(config):
            pass
    assert (b"the password" in b"".join(heard)) == is_good


def test_the_mail_server(shown, settings):
    certificate, key, is_good = shown
    settings.EMAIL_USE_TLS = True
    with (
        MailServer(settings).running(tls_context=serving(certificate, key)) as server,
        contextlib.suppress(mailing.ServerDown),
    ):
        mailing.send("ada@example.edu", "News", "")
    assert server.recipients == ["ada@example.edu"] * is_good
