"""Each link is broken for real, but for the clock and the release of Slurm."""

import re
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from operations.findings import find
from operations.probes import cluster as probes
from operations.probes import services
from operations.probes.cluster import Probe
from tests.support import eventually, free_port


def last(site, **options):
    """The doctor stops at a link that all the rest need."""
    *_, finding = Probe(site.clusters[0], **options).findings()
    assert finding.level == "FAIL"
    return f"{finding.name}. {finding.fix}"


@contextmanager
def profile(lab, lines):
    lab.run("cat >~/.bash_profile", "portal", lines)
    try:
        yield
    finally:
        lab.run("rm ~portal/.bash_profile")


def test_a_broken_way_in_is_named_with_its_fix(lab, new_key):
    stranger = new_key()
    for changes, words in (
        ({"ca_key_file": stranger.path.with_name("absent")}, "certificate.*where the worker runs"),
        ({"ca_key_file": stranger.path}, "login node.*TrustedUserCAKeys"),
        ({"host_keys": [stranger.public]}, "login node.*ssh.host_keys"),
        ({"port": free_port()}, "login node.*ssh.port"),
    ):
        assert re.search(words, last(lab.site(ssh=changes)))
    assert "authorized_keys" in last(lab.site("sudo", ssh={"sudo_key_file": stranger.path}))
    assert "portal ALL=(%GROUP) NOPASSWD: /bin/bash" in last(lab.site("sudo"), user="restd")
    assert "ordinary user" in last(lab.site(), user="root")

    wrong = Probe(lab.site("rest", rest={"jwt_key_file": stranger.path.with_suffix(".jwt")}).clusters[0])
    stranger.path.with_suffix(".jwt").write_bytes(b"x" * 32)
    assert "jwt_hs256.key" in find("", wrong.jwt).fix
    assert find("", Probe(lab.site("rest").clusters[0]).jwt).level == "ok"
    absent = Probe(lab.site(provisioning={"helper": "/absent"}).clusters[0])
    assert "portal ALL=(root) NOPASSWD: /absent" in find("", absent.provisioning).fix

    lab.run("cp .ssh/authorized_keys kept; sed -i 's/^/no-port-forwarding /' .ssh/authorized_keys", "portal")
    try:
        assert "forbids port forwarding" in find("", Probe(lab.site("sudo").clusters[0]).forwarding).text
    finally:
        lab.run("cat kept >.ssh/authorized_keys; rm kept", "portal")


def test_what_is_wrong_with_slurm_is_named(lab, monkeypatch):
    probe = Probe(lab.site().clusters[0])
    assert [find("", each).level for each in (probe.version, probe.accounting, probe.clock)] == ["ok"] * 3
    with profile(lab, "PATH=/nowhere"):
        assert "on the PATH" in last(lab.site())
    with profile(lab, "sinfo() { echo slurm 21.08.8; }"):
        assert find("", probe.version).level == "warn"
    for edit, words in (
        ("/^AccountingStor/d", "Set up slurmdbd"),
        (f"/StoragePort/s/=.*/={free_port()}/", "Start slurmdbd"),
    ):
        with profile(lab, f"sed '{edit}' /etc/slurm/slurm.conf >~/slurm.conf; export SLURM_CONF=~/slurm.conf"):
            assert words in find("", probe.accounting).fix
    with lab.configured("$ a PrivateData=jobs"):
        eventually(lambda: "adminlevel=operator" in find("", probe.accounting).fix)
    for seconds, level in ((30, "warn"), (-90, "FAIL")):
        monkeypatch.setattr(probes, "time", SimpleNamespace(time=lambda seconds=seconds: time.time() + seconds))
        assert find("", probe.clock).level == level


def test_a_home_that_a_node_does_not_share_is_found(lab):
    cluster = lab.site().clusters[0]
    assert "add --user" in find("", Probe(cluster).shared_home).fix
    assert "did not run" in find("", Probe(cluster, user="bob", partition="vision").shared_home).text
    probe, pid = Probe(cluster, user="bob", partition="cpu"), "$(cat /run/slurmd-cpu-1.pid)"
    lab.run(f"""old={pid}; kill $old; tail --pid=$old -s 0.1 -f /dev/null
        unshare -m --uts sh -c 'hostname cpu-1; mount -t tmpfs own /home/bob; /usr/sbin/slurmd -N cpu-1' &>/dev/null""")
    try:
        eventually(lambda: "Mount the home folders" in find("", probe.shared_home).fix)
    finally:
        lab.run(f"nsenter -t {pid} -m umount -l /home/bob")
    assert find("", probe.shared_home).level == "ok"
    assert lab.run("ls -A | grep -c doctor || true", "bob") == "0"


def test_the_doctor_goes_on_past_dead_services_and_prints_no_password(portal):
    dead = f"portal:hunter2@127.0.0.1:{free_port()}"
    portal.env |= {"PORTAL_DATABASE_URL": f"postgresql://{dead}/portal", "PORTAL_BROKER_URL": f"redis://{dead}"}
    portal.env |= {"PORTAL_EMAIL_URL": f"smtp://{dead}", "PORTAL_URL": "http://gpu.example.edu"}
    done = portal.command("doctor")
    faults = re.findall(r"(?m)^(warn|FAIL) +(.*?):.*\n +Fix: .*?(PORTAL_\w+)", done.stdout)
    assert faults == [
        ("FAIL", "database", "PORTAL_DATABASE_URL"),
        ("FAIL", "broker", "PORTAL_BROKER_URL"),
        ("warn", "web apps", "PORTAL_APPS_URL"),
        ("FAIL", "mail server", "PORTAL_EMAIL_URL"),
    ]
    assert (done.returncode, done.stderr, "hunter2" in done.stdout) == (1, "", False)


def test_a_missing_sign_in_secret_is_found(settings):
    provider = {"id": "campus", "title": "Campus", "server_url": "https://login.example.edu", "client_id": "portal"}
    sign_in = {"oidc": [provider | {"client_secret_file": "/absent/secret"}]}
    settings.SITE = settings.SITE.model_validate(dict(settings.SITE) | {"sign_in": sign_in})
    assert "/absent/secret" in find("", services.checks("")["campus sign-in"]).text


@pytest.mark.parametrize("kind", ["ray", "kubernetes"])
def test_a_cluster_with_no_shell_is_tried_through_its_api(request, app, tmp_path, kind):
    text = request.getfixturevalue(kind).site_text()
    app.use_clusters(text)
    found = {finding.name: finding.level for finding in Probe(app.cluster).findings()}
    assert found == {f"{kind}: scheduler": "ok", f"{kind}: GPU shares": "ok"}
    (tmp_path / "wrong").write_text("nobody:wrong" if kind == "ray" else "wrong")
    app.use_clusters(re.sub(r"(basic|token)_file = .*", rf'\1_file = "{tmp_path}/wrong"', text))
    assert f"[clusters.{kind}]" in last(app.settings.SITE)
