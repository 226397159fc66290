"""What every back end must do. What is one scheduler's own is tested in that scheduler's folder."""

from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

import pytest

from clusters.site import Cluster
from schedulers.errors import Refused, Unsupported
from schedulers.types import Action, JobSpec, State
from tests.schedulers import drivers
from tests.support import eventually


@pytest.fixture(params=[*drivers.SLURM_TRANSPORTS, "ray", "kubernetes"])
def cluster(request):
    if driver := {"ray": drivers.Ray, "kubernetes": drivers.Kubernetes}.get(request.param):
        yield driver(request.getfixturevalue(request.param))
    else:
        with drivers.slurm(request) as driver:
            yield driver


def test_a_job_reports_its_owner_its_name_and_what_it_asked_for(cluster):
    name = "a: b|$(id) 'é' #1"
    job = cluster.wait(cluster.run(0, user="bob", name=name), State.COMPLETED)
    [partition] = [each.name for each in cluster.backend.catalog().partitions if each.is_default]
    assert (job.name, job.user, job.partition, job.nodes) == (name, "bob", partition, cluster.node)
    assert (job.gpus, job.cpus, job.memory_mib, job.time_limit_minutes) == ({cluster.gpu_type: 1}, 2, 1024, 5)
    assert (job.exit_code, job.signal, job.comment) == (0, None, cluster.marker)
    assert 0 < int(job.job_id) == int(job.record_id) < 2**53
    assert job.submitted_at <= job.started_at <= job.ended_at
    assert abs(job.ended_at - datetime.now(UTC)) < timedelta(minutes=1)
    assert "fine" in cluster.output(job).splitlines()
    request = type(cluster.backend).describe(cluster.script, is_admin=False)
    assert (request.name, request.gpu_amount, request.minutes) == (name, 1, 5)


def test_a_failed_job_is_found_by_its_marker_and_keeps_its_exit_code_in_history(cluster):
    now, job_id = datetime.now(UTC), cluster.run(3)
    assert [job.job_id for job in cluster.backend.find(cluster.marker, as_user="alice", since=now)] == [job_id]
    assert cluster.backend.find(cluster.marker, as_user="bob", since=now) == []
    assert cluster.backend.find("never-sent", as_user="alice", since=now) == []
    job = cluster.wait(job_id, State.FAILED)
    [past] = eventually(lambda: [each for each in cluster.backend.history([job_id, "999999"]) if each.state.is_final])
    assert (past.job_id, past.state, past.exit_code, job.exit_code) == (job_id, State.FAILED, 3, 3)
    assert (past.gpus, past.nodes, past.started_at) == (job.gpus, job.nodes, job.started_at)


def test_only_the_owner_can_cancel_and_twice_is_no_error(cluster):
    job_id = cluster.run()
    cluster.wait(job_id, State.RUNNING)
    with pytest.raises(Refused, match="owner"):
        cluster.backend.cancel(job_id, as_user="bob")
    cluster.backend.cancel(job_id, as_user="alice")
    cluster.wait(job_id, State.CANCELLED)
    cluster.backend.cancel(job_id, as_user="alice")
    cluster.backend.cancel("999999", as_user="alice")


def test_a_full_node_has_no_free_gpu_and_the_next_job_waits(cluster):
    cluster.wait(cluster.run(gpus=cluster.node_gpus), State.RUNNING)
    waiting = cluster.run(gpus=cluster.node_gpus, starts=False)
    eventually(lambda: cluster.wait(waiting, State.QUEUED).reason == cluster.waits_for)
    free = {cluster.node: {cluster.gpu_type: 0}, **cluster.other_nodes}
    eventually(lambda: {node.name: node.gpus_free for node in cluster.backend.nodes() if node.name in free} == free)
    cluster.backend.cancel(waiting, as_user="alice")
    assert cluster.wait(waiting, State.CANCELLED).started_at is None


@pytest.mark.parametrize(
    ("asked", "field"), [({"gpus": 9}, "gpus"), ({"gpu_type": "h100"}, "gpus"), ({"minutes": 9 * 1440}, "time")]
)
def test_a_refusal_names_the_field(cluster, asked, field):
    with pytest.raises(Refused) as refusal:
        cluster.run(starts=False, **asked)
    assert refusal.value.field == field


def test_a_dry_run_passes_what_was_sent_and_queues_nothing(cluster):
    cluster.wait(cluster.run(0), State.COMPLETED)
    before = {job.job_id for job in cluster.backend.queue()}
    cluster.backend.dry_run(JobSpec(cluster.script), as_user="alice")
    assert {job.job_id for job in cluster.backend.queue()} <= before


def test_pages_are_told_the_capabilities_that_the_back_end_declares(cluster):
    assert Cluster.model_construct(transport=cluster.transport).supports == cluster.backend.supports


def test_it_does_what_it_declares_and_refuses_the_rest(cluster):
    backend, supports = cluster.backend, cluster.backend.supports
    job_id = cluster.run()
    running = cluster.wait(job_id, State.RUNNING)
    assert [job.state for job in backend.look(job_id, as_user="alice")] == [State.RUNNING]
    assert backend.look_at_node(cluster.node, as_user="alice").name == cluster.node
    assert backend.live_usage(running.record_id, as_user="alice").record_id == running.record_id
    assert cluster.script.startswith("#!") == supports.batch_scripts
    for action in set(Action) - supports.actions:
        with pytest.raises(Unsupported):
            backend.operate(action, job_id, as_user="root", reason="")
    backend.operate(Action.CANCEL, job_id, as_user="alice", reason="")
    cluster.wait(job_id, State.CANCELLED)
    if supports.accounting:
        eventually(lambda: backend.usage([running.record_id]))
    else:
        assert backend.usage([running.record_id]) == []
    for is_declared, call in [
        (supports.log_files, lambda: backend.read_log("missing", as_user="alice", offset=0, length=1)),
        (supports.log_files, lambda: backend.log_changed_at("missing", as_user="alice")),
        (not supports.log_files, lambda: list(backend.new_output(job_id, as_user="alice", place={}))),
        (supports.pods, lambda: backend.apply_quota(JobSpec(cluster.script), as_user="alice")),
        (supports.pods, lambda: backend.events(job_id, as_user="alice")),
        (supports.pods, lambda: backend.delete(job_id, as_user="alice")),
    ]:
        with nullcontext() if is_declared else pytest.raises(Unsupported):
            call()
