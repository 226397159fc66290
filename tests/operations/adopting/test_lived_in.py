"""An adopted campus whose accounting and directory do not always tell the portal everything."""

from datetime import timedelta

import pytest
from django.utils import timezone

from accounts.models import Adoption, Resident
from clusters import history, snapshots
from clusters.models import ClusterState, PastRun
from jobs import poller
from operations.adopting import following, past_usage
from operations.installing import discovery, folder
from operations.installing.answers import OPTIONS, QUESTIONS, Answers
from tests.support.adopting import follow, site_of
from workers.tasks import READERS


@pytest.fixture
def campus(campus_lab):
    yield campus_lab
    campus_lab.run("sacctmgr -i modify user portal set adminlevel=none || true")


def inits_line(campus, home, monkeypatch):
    """What init tells an admin who is no operator to run for `portal`, whom Slurm knows already."""
    (home / ".ssh").mkdir()
    (home / ".ssh/known_hosts").write_text(f"[127.0.0.1]:{campus.ssh_port} {campus.host_key}\n")
    (home / ".ssh/config").write_text(f"IdentityFile {campus.env['LAB_USER_KEY']}\n")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    given = dict.fromkeys(QUESTIONS | OPTIONS, "") | {"poll_user": "portal"}
    answers = Answers(**given, with_helper=False, run_with="compose")
    return folder.operator_command(answers, discovery.discover(f"tina@127.0.0.1:{campus.ssh_port}"))


def test_what_was_hidden_is_read_later_and_what_cannot_be_read_ends_no_access(app, campus, tmp_path, monkeypatch):
    app.use(site_of(campus, adoption={"groups": ["hpc-users"]}))
    follow(app)
    assert ("PrivateData" in Adoption.objects.get().error, Resident.objects.count()) == (True, 0)

    # The poller has been at work for a month, and saw nobody's jobs.
    now = timezone.now()
    ClusterState.objects.update(history_from=now - history.TERM - timedelta(days=30), history_until=now)
    campus.run(inits_line(campus, tmp_path, monkeypatch))
    assert campus.run("sacctmgr -nP show associations users=portal format=Account") == "service"
    follow(app)
    assert Resident.objects.admitted().count() == 490

    def move_a_job(days):
        moved = ",".join(f"time_{name}=time_{name}+{days}*86400" for name in ("submit", "eligible", "start", "end"))
        campus.run(f"mariadb slurm_acct_db -e 'update campus_job_table set {moved} where id_job=12000'")

    move_a_job(-135)
    try:
        readers = {kind: reader for kind, reader in READERS.items() if reader.read is past_usage.import_next}
        while past_usage.is_wanted(app.cluster, snapshots.state(app.cluster)):
            poller.poll_accounting(app.cluster, readers)
    finally:
        move_a_job(135)
    assert PastRun.objects.filter(job_id__range=(10001, 12000)).count() == 2000

    names = campus.root / "etc/nsswitch.conf"
    names.write_text((before := names.read_text()).replace(" sss", ""))
    try:
        follow(app)
        assert ("directory" in Adoption.objects.get().error, Resident.objects.admitted().count()) == (True, 490)
        assert "tina" not in [person.username for person in following.adopt(app.cluster, is_dry_run=True).admitted]
    finally:
        names.write_text(before)
    campus.run("sacctmgr -i modify user portal set adminlevel=none")
    follow(app)
    assert ("PrivateData" in Adoption.objects.get().error, Resident.objects.admitted().count()) == (True, 490)
