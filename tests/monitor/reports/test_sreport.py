"""The report's hours, before slices are weighed, are those of Slurm's own sreport."""

from datetime import timedelta

import pytest
from django.utils import timezone

from clusters import polling
from clusters.models import PastRun
from monitor.reports import upkeep
from monitor.reports.report import Report
from monitor.reports.scopes import Scope
from monitor.reports.tally import DAY, start_of
from operations.adopting import following
from tests.support import eventually
from tests.support.people import day

JOBS = (
    ("alice", "-p mig --gres=gpu:1g.24gb:3 -c 2"),
    ("alice", "-p a100 --gres=gpu:2"),
    ("bob", "-p gpu-gen --gres=gpu:rtx6000:1"),
    ("bob", "-p cpu -c 3"),
)


@pytest.fixture
def group(lab):
    """An account of this test's own, beneath a department, so that other tests' jobs do not count."""
    lab.run(
        "sacctmgr -i add account faculty organization=science && sacctmgr -i add account optics parent=faculty && "
        "sacctmgr -i add user alice,bob account=optics && sacctmgr -i add coordinator account=faculty names=carol"
    )
    yield "optics"
    lab.clear()
    database(lab, "DELETE FROM {cluster}_job_table WHERE account = 'optics'")
    for period in ("hour", "day", "month"):
        ours = "SELECT id_assoc FROM {cluster}_assoc_table WHERE acct = 'optics'"
        database(lab, f"DELETE FROM {{cluster}}_assoc_usage_{period}_table WHERE id IN ({ours})")
    lab.run("sacctmgr -i delete user where account=optics && sacctmgr -i delete account optics,faculty")


def database(lab, statement):
    lab.run(
        "mariadb slurm_acct_db", stdin=statement.format(cluster=lab.run("sacctmgr -nP show cluster format=Cluster"))
    )


def sreport(lab, account, first, last):
    """Return the seconds of GPUs and of cores by user."""
    days = f"start={first}T00:00:00 end={last + DAY}T00:00:00"
    query = f"cluster AccountUtilizationByUser accounts={account} {days} format=Login,TresName,Used"
    rows = (line.split("|") for line in lab.run(f"TZ=UTC sreport -nP -t seconds -T cpu,gres/gpu {query}").splitlines())
    return {(login, tres): int(used) for login, tres, used in rows if login and int(used)}


def test_the_hours_agree_with_sreport(app, lab, group):
    """The jobs are moved into the past in Slurm's database, because sreport can leave out the hour that is not over.

    Two of them are made to last for hours and to straddle a midnight. The others keep their few seconds.
    """
    command = f"sbatch --parsable -A {group} -o /dev/null --wrap 'sleep 2'"
    ids = [lab.run(f"{command} {options}", user) for user, options in (*JOBS, JOBS[0], JOBS[2])]
    eventually(lambda: lab.run(f"sacct -nXP -a -j {','.join(ids)} -o State").split() == ["COMPLETED"] * len(ids))
    today = day(0)
    midnight = int(start_of(today - 2 * DAY).timestamp())
    back = int(timezone.now().timestamp()) - (midnight + 36 * 3600)  # To noon yesterday.
    times = ", ".join(f"time_{name} = time_{name} - {back}" for name in ("submit", "eligible", "start", "end"))
    database(lab, f"UPDATE {{cluster}}_job_table SET {times} WHERE id_job IN ({', '.join(ids[:-2])})")
    for job_id, before, after in ((ids[-2], 7654, 12_345), (ids[-1], 30_001, 4000)):
        times = ", ".join(f"time_{name} = {midnight - before}" for name in ("submit", "eligible", "start"))
        database(
            lab, f"UPDATE {{cluster}}_job_table SET {times}, time_end = {midnight + after} WHERE id_job = {job_id}"
        )
    # sreport leaves out the days before the cluster's first start, which the portal never reads.
    first_start = "WHERE node_name = '' ORDER BY time_start LIMIT 1"
    database(lab, f"UPDATE {{cluster}}_event_table SET time_start = {midnight - 2 * 86_400} {first_start}")
    lab.run(f"TZ=UTC sacctmgr -i rollup {today - 3 * DAY}T00:00:00 {today}T00:00:00")

    app.use(lab.site())
    stored = PastRun.objects.filter(account=group, number__isnull=False)
    import_history(app)
    assert stored.count() == len(ids)
    following.adopt(app.cluster)
    upkeep.run()
    for first, last in ((today - 3 * DAY, today), (today - 3 * DAY,) * 2, (today - 2 * DAY,) * 2, (today - DAY, today)):
        report, ours = Report(Scope(app.cluster, group), first, last), {}
        for line in report.table("user"):
            ours[line.name, "gres/gpu"] = round(line.unweighed_gpu_hours * 3600)
            ours[line.name, "cpu"] = round(line.cpu_hours * 3600)
        assert len(ours) == 4
        assert ours == sreport(lab, group, first, last)
        assert report.total.gpu_hours < report.total.unweighed_gpu_hours
    assert [line.name for line in report.table("department")] == ["science"]
    answer = app.api("carol").get(f"/api/v1/reports/usage?account={group}&by=gpu").json()
    assert {row["name"] for row in answer["rows"]} == {"1g.24gb", "a100", "rtx6000", ""}


def import_history(app):
    """Read accounting as the poller does, but not the queue, which still lists the moved jobs at their true times."""
    turn = polling.Turn(app.cluster)
    turn.read_nodes()
    turn.read_catalog()

    def is_read():
        turn.import_history()
        return turn.state.history_from < timezone.now() - timedelta(days=4)

    eventually(is_read)
