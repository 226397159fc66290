"""A real worker on a real Redis, with a sound cluster and one whose login node accepts connections and says nothing."""

import socket
import subprocess
import textwrap

import pytest
import redis

from tests.support import eventually

SITE = """
[[clusters]]
name = "sound"
transport = "local"

[[clusters]]
name = "dead"
transport = "ssh"
poll_user = "portal"
ssh = {{host = "127.0.0.1", port = {port}, host_keys = ["{key}"], ca_key_file = "{ca}"}}
"""
START = """
import time
from accounts import credentials, people
from core import dispatch
from schedulers.errors import SchedulerError
people.operator_user("ada", create=True)
"""


@pytest.fixture
def campus(portal, stopped_redis):
    ca = portal.folder / "ca"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", ca], check=True)
    with socket.create_server(("127.0.0.1", 0), backlog=1000) as silent:
        site = SITE.format(port=silent.getsockname()[1], key=ca.with_suffix(".pub").read_text().strip(), ca=ca)
        portal.env |= portal.write_site(site) | {"PORTAL_BROKER_URL": stopped_redis.url}
        yield portal


def as_a_page(portal, code):
    done = portal.command("manage", "shell", "--no-imports", "-c", START + textwrap.dedent(code))
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_a_dead_clusters_backlog_stays_in_redis_and_holds_up_no_other(campus, redis_url):
    broker = redis.Redis.from_url(redis_url)
    as_a_page(campus, "for number in range(2000): dispatch.enqueue('refresh_login', 'dead', f'user{number}')")
    worker = campus.start(*campus.program, "worker", "--no-beat")
    eventually(lambda: broker.llen("refresh_login.dead") < 2000)
    as_a_page(
        campus,
        """
        from clusters.models import Login
        from django.utils import timezone
        Login.objects.create(cluster="sound", username="ada", due_at=timezone.now())
        dispatch.enqueue("refresh_login", "sound", "ada")
        deadline = time.monotonic() + 60
        while not Login.objects.get(cluster="sound").home:
            assert time.monotonic() < deadline
            time.sleep(0.1)
        """,
    )
    assert broker.llen("refresh_login.dead") > 500
    worker.terminate()
    worker.wait(60)
    assert broker.hlen("unacked") == 0  # What it had taken and not started is back in the queue.


def test_a_backlog_is_worked_off_whole(campus, redis_url):
    broker = redis.Redis.from_url(redis_url)
    as_a_page(
        campus,
        """
        from clusters.models import Login
        from django.utils import timezone
        for number in range(70):
            Login.objects.create(cluster="sound", username=f"user{number}", due_at=timezone.now())
            for _twice in range(2):
                dispatch.enqueue("refresh_login", "sound", f"user{number}")
        """,
    )
    campus.start(*campus.program, "worker", "--no-beat", "--threads", "1")
    eventually(lambda: broker.llen("refresh_login.sound") + broker.hlen("unacked") == 0, 120)
    campus.stop()
    assert as_a_page(campus, "from clusters.models import Login; print(Login.objects.filter(home='').count())") == ["0"]


def test_a_page_gets_a_workers_answer_and_leaves_nothing_in_redis(campus, redis_url):
    campus.start(*campus.program, "worker", "--no-beat")
    broker = redis.Redis.from_url(redis_url)
    eventually(lambda: broker.info("clients")["blocked_clients"])
    lines = as_a_page(
        campus,
        """
        import gc, psutil
        from concurrent.futures import ThreadPoolExecutor
        gc.disable()

        def in_a_new_thread(user):
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(credentials.run_on_worker, "sound", user, "echo é", False).result()

        print(in_a_new_thread("ada").stdout.decode().strip())
        before = len(psutil.Process().net_connections())
        for _again in range(10):
            in_a_new_thread("ada")
        print(len(psutil.Process().net_connections()) - before)
        try:
            in_a_new_thread("nobody")
        except SchedulerError as error:
            print(error)
        """,
    )
    assert lines == ["é", "0", "Nobody in the portal holds the account nobody."]
    assert broker.keys("celery-task-meta-*") == []


def test_whoever_can_only_write_to_redis_runs_nothing(campus, redis_url):
    campus.start(*campus.program, "worker", "--no-beat")
    lines = as_a_page(
        campus,
        f"""
        from django.core import signing
        name = credentials.run_on_worker.name
        question = signing.dumps(["sound", "ada", "touch {campus.folder}/ran", False], key="another", salt=name)
        result = dispatch.send_to_celery(dispatch.Task(name, (question,), "sound", "ada"), with_result=True)
        print(type(result.get(timeout=60, propagate=False)).__name__)
        """,
    )
    campus.stop()
    campus.log.write_text("")  # The worker logs the refusal with its traceback.
    assert lines == ["BadSignature"]
    assert not (campus.folder / "ran").exists()


def test_with_redis_down_a_page_is_told_so(campus):
    code = """
        try:
            credentials.run_on_worker("sound", "ada", "true", False)
        except SchedulerError as error:
            print(error)
        """
    assert as_a_page(campus, code) == ["The portal's worker is not answering."]


def test_an_answer_that_redis_dies_before_is_dropped_with_one_line(campus, stopped_redis):
    started, may_end = campus.folder / "started", campus.folder / "may-end"
    with stopped_redis.running():
        campus.start(*campus.program, "worker", "--no-beat")
        as_a_page(
            campus,
            f"""
            from django.core import signing
            name = credentials.run_on_worker.name
            command = "touch {started}; until [ -e {may_end} ]; do sleep 0.1; done"
            question = signing.dumps(["sound", "ada", command, False], salt=name)
            dispatch.send_to_celery(dispatch.Task(name, (question,), "sound", "ada"), with_result=True)
            """,
        )
        eventually(started.exists)
    may_end.touch()
    eventually(lambda: "An answer for a page was lost" in campus.log.read_text())
    assert "Traceback" not in campus.log.read_text()
