"""A site's plugins print notices, and it has no default partition. Slurm's own verdict is still what counts."""

from dataclasses import replace
from datetime import UTC, datetime
from uuid import uuid4

import pytest

from clusters import connections
from schedulers.errors import OutcomeUnknown, Refused
from schedulers.types import JobSpec, State
from tests.support import eventually
from tests.support.slurm_settings import with_plugins


@pytest.fixture(scope="module", autouse=True)
def _site(running_lab):
    extra = "" if running_lab.release == "22.05" else ",extra_constraints"
    with with_plugins(running_lab, rf"s/ Default=YES//; s/^SchedulerParameters.*/&{extra}\nMessageTimeout=3/"):
        yield


def backend(lab, transport):
    return connections.backend(lab.site(transport).clusters[0])


def spec(options):
    return JobSpec(f"#!/bin/bash\n#SBATCH {options}\ntrue\n")


def refusal(slurm, options):
    with pytest.raises(Refused) as raised:
        slurm.submit(spec(options), as_user="alice", marker=f"test-{uuid4().hex}")
    return raised.value


@pytest.mark.parametrize("transport", ["ssh", "rest"])
def test_a_notice_changes_neither_the_id_nor_the_reason_for_a_refusal(lab, transport):
    slurm, marker = backend(lab, transport), f"test-{uuid4().hex}"
    assert [slurm.submit(spec("-p cpu"), as_user="alice", marker=marker)] == lab.ids_with(marker)
    assert slurm.dry_run(spec("-p cpu"), as_user="alice") is not None
    assert refusal(slurm, "-p cpu --gres=gpu:1").field == "gpus"
    assert refusal(slurm, "-p mig -q short -t 60").field == ("time" if transport == "ssh" else "")
    assert "no default partition" in str(refusal(slurm, "-c 1"))
    assert not slurm.catalog().needs_partition  # A plugin might have chosen one.

    by_the_site = refusal(slurm, "-p cpu -J no-code")
    assert "Its own words" in str(by_the_site)
    assert "This site demands a project code." in by_the_site.detail


def test_a_job_that_sbatch_itself_turns_away_is_refused_and_not_in_doubt(lab):
    slurm = backend(lab, "ssh")
    assert "Its own words" in str(refusal(slurm, "-p cpu -J filtered"))
    assert "Failed to validate number" in refusal(slurm, "-p cpu --mem-bind=map_mem:x").detail


def through_wrapper(lab, body, marker):
    wrapper = f"#!/bin/sh\nreal={lab.run('command -v sbatch')}\n{body}\n"
    folder = lab.run("cd $(mktemp -d -p ~) && cat >sbatch && chmod +x sbatch && pwd", "alice", stdin=wrapper)
    wrapped = replace(spec("-p cpu"), setup=f"PATH={folder}:$PATH")
    return backend(lab, "ssh").submit(wrapped, as_user="alice", marker=marker)


def test_a_sites_wrapper_that_is_cut_off_leaves_the_job_to_be_looked_for(lab):
    body = '$real "$@" >/dev/null; echo Connection to head closed by remote host. >&2; exit 255'
    with pytest.raises(OutcomeUnknown):
        through_wrapper(lab, body, marker := f"test-{uuid4().hex}")
    assert len(lab.ids_with(marker)) == 1


def test_a_sites_wrapper_that_fails_has_refused_only_if_there_is_no_job(lab):
    for after in ("; exit 1", ">/dev/null 2>&1; echo The audit log: connection refused >&2; exit 1"):
        job_id = through_wrapper(lab, f'$real "$@" {after}', marker := f"test-{uuid4().hex}")
        assert lab.ids_with(marker) == [job_id]
    with pytest.raises(Refused) as raised:
        through_wrapper(lab, "echo Give a project code. >&2; exit 1", f"test-{uuid4().hex}")
    assert raised.value.detail == "Give a project code."


@pytest.mark.parametrize("transport", ["ssh", "rest"])
def test_the_page_of_a_job_that_was_taken_shows_the_plugins_notice(app, lab, transport):
    app.use(lab.site(transport))
    job = app.request("#SBATCH -p cpu --hold")
    app.work()
    page = app.browser("alice").get(job.get_absolute_url()).text
    assert "A reservation for maintenance starts on Friday." in page
    assert "sbatch:" not in page


def test_a_time_out_beside_an_ignored_field_is_no_refusal(lab, monkeypatch):
    slurm = backend(lab, "rest")
    reply = {
        "errors": [{"error": "Socket timed out on send/recv operation"}],
        "warnings": [{"description": "Ignoring unknown field"}],
    }
    call = slurm._client.call
    monkeypatch.setattr(slurm._client, "call", lambda *args, **more: reply if "POST" in args else call(*args, **more))
    with pytest.raises(OutcomeUnknown):
        slurm.submit(spec("-p cpu"), as_user="alice", marker="test-unanswered")


def test_a_notice_and_then_a_time_out_leave_the_job_to_be_looked_for(lab):
    slurm, marker, sent = backend(lab, "ssh"), f"test-{uuid4().hex}", datetime.now(UTC)
    lab.run("kill -STOP $(cat /lab/state/ctld/pid)")
    try:
        with pytest.raises(OutcomeUnknown, match="A reservation starts on Friday"):
            slurm.submit(spec("-p cpu"), as_user="alice", marker=marker)
    finally:
        lab.run("kill -CONT $(cat /lab/state/ctld/pid)")
    assert eventually(lambda: slurm.find(marker, as_user="alice", since=sent))


def test_a_job_that_slurmrestd_gives_an_id_and_an_error_is_in_the_queue(lab, monkeypatch):
    slurm, marker, replies = backend(lab, "rest"), f"test-{uuid4().hex}", []
    call = slurm._client.call
    monkeypatch.setattr(slurm._client, "call", lambda *args, **more: replies.append(call(*args, **more)) or replies[-1])
    # Later releases answer so only where the job has an extra constraint, which the site's plugin adds.
    options = "-p cpu --hold" if lab.release == "22.05" else "-p cpu --gres=gpu:1 -J waits"
    job_id = slurm.submit(spec(options), as_user="alice", marker=marker)
    assert replies[-1]["errors"]
    assert [(job.job_id, job.state) for job in slurm.queue() if marker in job.comment] == [(job_id, State.QUEUED)]
