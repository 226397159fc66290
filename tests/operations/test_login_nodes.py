"""The campus's login nodes and shells. Where the doctor gives lines to add, they are added, and must then work."""

import getpass
import subprocess
from contextlib import closing, contextmanager
from functools import partial

import pytest

from accounts import keys
from accounts.provisioning import directory, helper_client
from clusters import connections
from operations.findings import find
from operations.probes import login_node
from operations.probes.cluster import Probe
from schedulers.errors import Refused, Unavailable
from schedulers.shell import pool, software
from schedulers.shell.connect import Credential, Endpoint
from schedulers.shell.second_factor import SecondFactorNeeded, Terminal
from schedulers.shell.ssh import SshShell
from schedulers.slurm.render import AGENT
from tests.support import eventually
from tests.support.lab import second_factor_code
from tests.support.people import person, surname
from tests.workspace.sessions.driving import configure, started, type_into
from workspace.sessions import sessions, ssh_access

HELPER = {"accounts": "helper", "slurm_account": "service"}


def site_of(lab, *, port=0, transport="ssh", provisioning=None, **ssh):
    site = lab.site(transport, ssh={"port": lab.ssh_port + port} | ssh)
    return site.model_validate(dict(site) | {"clusters": [dict(site.clusters[0]) | {"provisioning": provisioning}]})


def lines_of(finding):
    return "".join(f"{line.strip()}\n" for line in finding.fix.splitlines()[1:])


@contextmanager
def changed(lab, path, command, stdin="", then="true"):
    lab.run(f"cp -p {path} /tmp/before && {command} && {then}", stdin=stdin)
    try:
        yield
    finally:
        lab.run(f"cp -p /tmp/before {path} && {then}")


def test_login_nodes_with_their_own_keys_all_serve_and_the_helper_keeps_to_one(app, campus_lab):
    [one_key] = site_of(campus_lab, port=2).clusters
    finding = find("", partial(login_node.nodes_behind_the_name, one_key))
    other_key = lines_of(finding).split('"')[1]
    assert finding.level == "FAIL"
    assert other_key in campus_lab.run("ssh-keygen -yf /etc/ssh/login2_key")

    with changed(campus_lab, "/etc/ssh/login2_key", "cp /etc/ssh/{ssh_host_ed25519,login2}_key"):
        [alike] = site_of(campus_lab, port=2, provisioning=HELPER).clusters
        finding = find("", partial(login_node.nodes_behind_the_name, alike))
        assert lines_of(finding) == 'host = "login"\npublic_host = "127.0.0.1"\n'

    app.use(site_of(campus_lab, port=2, host_keys=[campus_lab.host_key, other_key], provisioning=HELPER))
    assert login_node.nodes_behind_the_name(app.cluster) == "reached login, login2"
    configure(app, login_shell=True)
    try:
        for name in ("u499", "u500"):
            helper_client.call(app.cluster, "link-user", name=name, owner="0" * 32, uid=None)
            connections.shell(app.cluster).close()  # The next call signs in anew, and meets the wrong node first.
        assert {"u499.json", "u500.json"} <= set(campus_lab.run("ls /lab/state/login2").split())
    finally:
        campus_lab.run("rm -f /lab/state/login2/*")
    shell = sessions.open_shell(app.user("zoe"), app.cluster)
    assert type_into(shell, "echo on-$(uname -n)\n", "on-login2")
    sessions.stop(shell)

    [never_there] = site_of(campus_lab, host_keys=[campus_lab.host_key, other_key], provisioning=HELPER).clusters
    with pytest.raises(Unavailable, match="did not lead to the last node"):
        helper_client.call(never_there, "list-users")


@pytest.mark.parametrize("transport", ["ssh", "sudo"])
def test_the_doctors_lines_take_the_portal_past_a_second_factor(campus_lab, capfd, transport):
    probe = Probe(site_of(campus_lab, port=3, transport=transport).clusters[0])
    finding = find("", probe.login_node)
    assert 'second factor, and nobody is there to answer "Verification code:"' in finding.text
    assert capfd.readouterr().out == ""
    reload = "kill -HUP $(cat /run/second-factor.pid)"
    with changed(campus_lab, "/lab/state/sshd.conf", "cat >>/lab/state/sshd.conf", lines_of(finding), reload):
        eventually(lambda: find("", probe.login_node).level == "ok", 10)
        own_key = ["-F/dev/null", "-oBatchMode=yes", "-i", campus_lab.env["LAB_USER_KEY"]]
        known = campus_lab.root / "tmp/known_hosts"
        known.write_text(f"[127.0.0.1]:{campus_lab.ssh_port + 3} {campus_lab.host_key}\n")
        target = [f"-oUserKnownHostsFile={known}", f"-p{campus_lab.ssh_port + 3}", "zoe@127.0.0.1", "true"]
        assert b"Permission denied" in subprocess.run(["ssh", *own_key, *target], capture_output=True).stderr


def test_a_person_who_has_answered_keeps_their_one_connection(campus_lab, monkeypatch):
    endpoint = Endpoint("127.0.0.1", campus_lab.ssh_port + 3, (campus_lab.host_key,))
    own = Credential("zoe", key_files=(campus_lab.env["LAB_USER_KEY"],), terminal=Terminal())
    codes = [second_factor_code(), "wrong"]
    monkeypatch.setattr(getpass, "getpass", lambda _prompt: codes.pop())
    monkeypatch.setattr(pool, "LIFETIME_SECONDS", 0)
    with closing(SshShell(endpoint, lambda _user: own, is_personal=True)) as shell:
        with pytest.raises(SecondFactorNeeded, match="none was accepted"):
            shell.run("true", as_user="zoe")
        assert len({shell.run("echo $SSH_CONNECTION", as_user="zoe").text for _ in range(2)}) == 1
        with shell.connect("127.0.0.1", campus_lab.ssh_port, as_user="zoe") as tunnel:
            assert tunnel.recv(4) == b"SSH-"


def test_slurm_is_found_behind_its_module(campus_lab):
    [cluster] = site_of(campus_lab, provisioning=HELPER).clusters
    probe, profile = Probe(cluster), "/etc/profile.d/slurm.sh"
    with changed(campus_lab, profile, f": >{profile}"):
        assert helper_client.call(cluster, "lookup", names=["tina", "nobodyyet"], ids=[], slurm=True)["names"] == [
            "nobodyyet"
        ]
        assert find("", probe.version).level == "ok"
        campus_lab.run("mv /etc/lmod/modules/slurm{,-wlm}")
        try:
            finding = find("", probe.version)
            assert lines_of(finding) == "module load slurm-wlm/current\n"
            campus_lab.run(f"cat >{profile}", stdin=lines_of(finding))
            assert find("", probe.version).level == "ok"
        finally:
            campus_lab.run("mv /etc/lmod/modules/slurm{-wlm,}")


def test_the_doctors_lines_get_a_new_person_a_home_and_make_sssd_bar_them(app, campus_lab, tmp_path, new_key):
    (tmp_path / "password").write_text("lab")
    ldap = {
        "url": campus_lab.env["LAB_LDAP_URL"],
        "bind_dn": "cn=portal,dc=lab",
        "password_file": tmp_path / "password",
    }
    ldap |= {"people_dn": "ou=people,dc=lab", "groups_dn": "ou=groups,dc=lab"}
    [cluster] = site_of(campus_lab, provisioning={"accounts": "ldap", "ldap": ldap}).clusters
    homes, suspension = login_node.provisioning_findings(cluster)
    assert homes.text.startswith("/home refuses root")
    assert suspension.text.startswith("SSSD ignores shadowExpire")
    [astray] = site_of(campus_lab, provisioning={"accounts": "ldap", "ldap": ldap | {"home_root": "/absent"}}).clusters
    assert "no folder /absent" in find("", partial(login_node.new_homes, astray)).text

    with changed(campus_lab, "/etc/sssd/sssd.conf", "echo '  access_provider = simple' >>/etc/sssd/sssd.conf"):
        assert "ldap_access_order = filter, expire" in find("", partial(login_node.suspension, cluster)).fix

    user, key = person(), new_key()
    user.cluster_username, user.uid = (name := f"a{surname()}"), 300_000 + int(name, 36) % 10**6
    identity = {"name": name, "owner": user.mark.hex}
    with directory.opened(cluster.provisioning.ldap) as entries:
        entries.create(user)
    with pytest.raises(Refused, match="refuses root"):
        helper_client.call(cluster, "link-user", **identity, uid=user.uid)

    # The file server is this machine, so its part runs with no ssh.
    hook = (
        lines_of(homes)
        .replace("exec ssh FILE_SERVER", "chattr -i /lab/homes;")
        .replace("EXPORTED_FOLDER", "/lab/homes")
    )
    campus_lab.run("install -D /dev/stdin /etc/gpu-portal/make-home", stdin=f"{hook}chattr +i /lab/homes\n")
    restart = "pid=$(</run/sssd.pid); kill $pid; tail --pid=$pid -s 0.05 -f /dev/null; /usr/sbin/sssd -D &>/dev/null"
    try:
        helper_client.call(cluster, "link-user", **identity, uid=user.uid)
        helper_client.call(cluster, "set-keys", **identity, keys=[" ".join(key.public.split()[:2])])
        with directory.opened(cluster.provisioning.ldap) as entries:
            entries.set_login(user, False)
        assert campus_lab.ssh(name, key, "stat -c '%U %a' . .bashrc").stdout.split() == [name, "700", name, "600"]

        with changed(campus_lab, "/etc/sssd/sssd.conf", "cat >>/etc/sssd/sssd.conf", lines_of(suspension), restart):
            assert [finding.level for finding in login_node.provisioning_findings(cluster)] == ["ok", "ok"]
            assert connections.shell(cluster).run("whoami", as_user="u005").text == "u005\n"
            assert "Permission denied." in campus_lab.ssh(name, key, "true").stderr
    finally:
        entries = f"uid={name},ou=people,dc=lab cn={name},ou=groups,dc=lab"
        campus_lab.run(f"ldapdelete -xH {ldap['url']} -D {ldap['bind_dn']} -w lab {entries}")
        campus_lab.run(f"rm -f /etc/gpu-portal/make-home /var/lib/gpu-portal-helper/{name}.json")


def test_talkative_and_slow_shells_give_clean_output_and_files(campus_lab):
    shell = connections.shell(campus_lab.site().clusters[0])
    for name in ("tina", "zoe", "sam"):
        assert (
            shell.run("echo 'a!b' $(sinfo -ho %n -n cpu01 -p cpu)", as_user=name, login=True).text == "a!b rack-cpu01\n"
        )
        with shell.disk(as_user=name) as disk:
            assert disk.home == f"/home/{name}"


def test_a_session_reaches_a_node_whose_name_is_no_host_and_has_the_users_own_conda(app, campus_lab, new_key):
    app.use(campus_lab.site())
    found = software.survey(connections.shell(app.cluster), as_user="mona")
    assert "thesis" in [environment.reference for environment in found.environments]
    mona = app.browser("mona")
    keys.add(app.user("mona"), new_key().public)
    with campus_lab.with_operator():
        mona.get("/")
        app.tick()
        session = started(app, mona, "terminal", gpu="none", partition="cpu", environment="thesis")
        over_ssh = started(app, mona, "ssh", gpu="none", partition="cpu")
    assert "HostName 127.0.0.1" in ssh_access.directions(over_ssh).config.partition("Host lab-gpu")[2]
    assert campus_lab.run(f"sleep 1 | {AGENT} jump", "mona").startswith("SSH-2.0")
    assert type_into(session, "echo $SLURMD_NODENAME@$(uname -n)\n", "cpu01@rack-cpu01")
    assert type_into(session, "echo $CONDA_PREFIX\n", "/home/mona/miniconda3/envs/thesis")
