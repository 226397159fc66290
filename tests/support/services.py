"""PostgreSQL, Redis and an SMTP server, each started on a free loopback port."""

import email
import email.policy
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import psycopg
import pytest
from aiosmtpd.controller import Controller

from tests.support import eventually, free_port, listens, need


@contextmanager
def daemon(command, port, stop=signal.SIGTERM, **options):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    try:
        eventually(lambda: process.poll() is not None or listens(port))
        assert process.poll() is None, f"{command[0]} did not start"
        yield process
    finally:
        process.send_signal(stop)
        process.wait()


@pytest.fixture(scope="session")
def postgres_port():
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=shutil.which("initdb"))
    need("PostgreSQL", initdb)
    port, user = free_port(), "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder}
        subprocess.run(
            [initdb, "-D", folder, "-Uportal", "-Atrust", "-EUTF8", "-N"], check=True, capture_output=True, **options
        )
        server = [Path(initdb).with_name("postgres"), "-D", folder, "-k", folder, "-F", "-h127.0.0.1", f"-p{port}"]
        with daemon(server, port, stop=signal.SIGINT, **options):
            ready = [Path(initdb).with_name("pg_isready"), "-q", "-h127.0.0.1", f"-p{port}"]
            eventually(lambda: subprocess.run(ready).returncode == 0)
            yield port


def new_database(port, template="template1"):
    """Return the URL of a new copy of the template."""
    server, name = f"postgresql://portal@127.0.0.1:{port}", f"db_{uuid4().hex}"
    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
    return f"{server}/{name}"


@pytest.fixture
def empty_postgres_url(postgres_port):
    """For a true first start. `postgres_url` has its tables already."""
    return new_database(postgres_port)


@pytest.fixture(scope="session")
def django_db_modify_db_settings(request):
    from django.conf import settings

    if os.environ.get("TEST_DATABASE") == "postgresql":
        settings.DATABASES["default"]["PORT"] = request.getfixturevalue("postgres_port")


class Redis:
    def __init__(self):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def running(self):
        return daemon(["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""], self.port)


@pytest.fixture
def stopped_redis():
    need("Redis", shutil.which("redis-server"))
    return Redis()


@pytest.fixture
def redis_url(stopped_redis):
    with stopped_redis.running():
        yield stopped_redis.url


class Mailbox:
    def __init__(self):
        self.port = free_port()
        self.url = f"smtp://127.0.0.1:{self.port}"
        self.messages = []

    async def handle_DATA(self, server, session, envelope):
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    def wait_for(self, to, subject):
        return eventually(lambda: [m for m in self.messages if m["To"] == to and subject in m["Subject"]])[-1]


@pytest.fixture
def mailbox():
    box = Mailbox()
    server = Controller(box, hostname="127.0.0.1", port=box.port)
    server.start()
    yield box
    server.stop()
