"""A real login that hangs, on the lab. Only the wait for it is shortened."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import paramiko
import pytest
from paramiko.common import cMSG_CHANNEL_EOF

from clusters import connections
from jobs import submission
from jobs.models import Job
from schedulers.errors import Unavailable
from schedulers.shell import logins, pool
from tests.support import eventually

HANG = "until [ -e ~/go-on ]; do sleep 0.2; done"


@pytest.fixture
def go_on(lab):
    """Lets the hung logins of carol go on."""
    signal = lab.root / "home/carol/go-on"
    signal.unlink(missing_ok=True)
    yield signal.touch
    signal.touch()


@pytest.mark.parametrize("transport", ["ssh", "sudo"])
def test_one_users_calls_wait_in_few_numbers_and_in_nobody_elses_way(lab, go_on, transport):
    shell = connections.shell(lab.site(transport).clusters[0])
    with lab.profile("carol", HANG, ".profile"), ThreadPoolExecutor(50) as threads:
        calls = [threads.submit(shell.run, "echo late", as_user="carol", login=True) for _each in range(50)]
        eventually(lambda: sum(each.done() for each in calls) == 50 - logins.MAX_CALLS)
        eventually(lambda: int(lab.run("pgrep -cfu carol '^/bin/bash -l' || true")) >= pool.CHANNELS)
        assert shell.run("echo mine", as_user="alice", login=True).text == "mine\n"
        assert sum(each.done() for each in calls) == 50 - logins.MAX_CALLS
        go_on()
    errors = {repr(each.exception()) for each in calls}
    assert [each.result().text for each in calls if not each.exception()] == ["late\n"] * logins.MAX_CALLS, errors


def test_a_job_behind_a_login_that_hangs_says_so_and_then_runs_once(app, lab, go_on, monkeypatch):
    app.use(lab.site())
    app.tick()
    jobs = [app.request("true", "carol") for _each in range(2)]
    app.tasks.clear()
    with lab.profile("carol", HANG, ".profile"), monkeypatch.context() as shortened:
        shortened.setattr(logins, "LOGIN_SECONDS", 2)
        submission.submit(jobs[0].pk)
        shortened.setattr(logins, "LOGIN_SECONDS", 600)  # The second must not wait at all.
        shortened.setattr(logins, "TRY_AGAIN_SECONDS", 600)
        submission.submit(jobs[1].pk)
        assert [(each.state, "~/.profile may be hanging" in each.note) for each in Job.objects.all()] == [
            ("new", True)
        ] * 2
        with connections.shell(app.cluster).disk(as_user="carol") as disk:  # So she can mend that file.
            assert disk.stat(".profile").is_file
        go_on()
        eventually(lambda: lab.run("pgrep -cfu carol '^/bin/bash -l' || true") == "0")
        assert lab.ids_with(jobs[0].marker) == []
    for job in jobs:
        assert [app.until(job, "completed").remote_id] == lab.ids_with(job.marker)


def test_a_cancel_behind_a_login_that_hangs_says_so_and_is_carried_out_later(app, lab, go_on, monkeypatch):
    app.use(lab.site())
    job, carol = app.until(app.request("sleep 600", "carol"), "running"), app.browser("carol")
    with lab.profile("carol", HANG, ".profile"), monkeypatch.context() as shortened:
        shortened.setattr(logins, "LOGIN_SECONDS", 2)
        carol.post(f"/jobs/{job.pk}/cancel/")
        app.work()
    assert "~/.profile may be hanging" in carol.get(job.get_absolute_url()).text
    monkeypatch.setattr(logins, "TRY_AGAIN_SECONDS", 0)
    Job.objects.update(retry_at=job.created_at)
    assert app.until(job, "cancelled").cancel_error == ""


def test_files_behind_a_bashrc_that_hangs_name_it(lab, go_on, monkeypatch):
    shell = connections.shell(lab.site().clusters[0])
    shell.run("true", as_user="carol")
    monkeypatch.setattr(logins, "LOGIN_SECONDS", 2)
    with lab.profile("carol", HANG), pytest.raises(Unavailable, match="bashrc"), shell.disk(as_user="carol"):
        pass


def test_a_command_that_ends_before_its_thread_goes_on_keeps_the_connection(lab, monkeypatch):
    """sshd drops a connection, with every call on it, if an end of input comes for a channel that has been closed."""
    send = paramiko.Transport._send_user_message

    def as_on_a_busy_machine(transport, message):
        if message.asbytes()[:1] == cMSG_CHANNEL_EOF and threading.current_thread() is not transport:
            time.sleep(0.5)
        send(transport, message)

    monkeypatch.setattr(paramiko.Transport, "_send_user_message", as_on_a_busy_machine)
    shell = connections.shell(lab.site().clusters[0])
    answers = [shell.run("echo $SSH_CONNECTION", as_user="alice", login=login) for login in (False, True, False)]
    [connection] = {answer.text for answer in answers}
    assert len(connection.split()) == 4


def test_a_command_ends_behind_a_wrapper_that_passes_its_input_on(lab):
    """A site that records sessions may put tee before the shell, and that waits for the end of the input."""
    shell = connections.shell(lab.site().clusters[0])
    wrapper = 'if [ -z "$WRAPPED" ]; then tee /dev/null | WRAPPED=1 bash -c "$BASH_EXECUTION_STRING"; exit; fi'
    with lab.profile("carol", wrapper):
        assert shell.run("echo $WRAPPED", as_user="carol", timeout=10).text.strip() == "1"
