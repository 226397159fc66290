import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import paramiko
import pytest

from clusters import connections
from schedulers.errors import OutcomeUnknown, Refused, Unavailable
from schedulers.shell import files, pool, tunnels
from tests.support import eventually, free_port
from tests.support.relay import Relay


def shell(lab, transport="ssh", **ssh):
    return connections.shell(lab.site(transport, ssh=ssh).clusters[0])


@pytest.fixture
def strict_port(lab):
    """That of a second sshd, which allows two sessions on a connection."""
    port = free_port()
    lab.run(f"/usr/sbin/sshd -p {port} -o MaxSessions=2 -o PidFile=/tmp/strict.pid")
    eventually(lambda: lab.run("cat /tmp/strict.pid || true"))
    yield port
    lab.run("kill $(cat /tmp/strict.pid); rm -f /tmp/strict.pid")


def connections_used(pooled, commands):
    with ThreadPoolExecutor(30) as threads:
        run = partial(pooled.run, as_user="alice")
        return {result.text for result in threads.map(run, ["sleep 0.1; echo $SSH_CONNECTION"] * commands)}


def test_many_commands_at_once_share_one_connection(lab):
    assert len(connections_used(shell(lab), 60)) == 1


def test_commands_wait_their_turn_where_sshd_allows_few_sessions(lab, strict_port):
    assert len(connections_used(shell(lab, port=strict_port), 20)) == 1


def test_a_command_that_gets_no_turn_names_the_limit_and_spares_the_others(lab, strict_port, monkeypatch):
    pooled = shell(lab, port=strict_port)
    with pooled._pool.channel("alice") as first, pooled._pool.channel("alice"):
        monkeypatch.setattr(pool, "WAIT_SECONDS", 0.3)
        with ThreadPoolExecutor(6) as threads:
            refused = [threads.submit(pooled.run, "true", as_user="alice") for _ in range(6)]
        assert all("MaxSessions" in str(each.exception()) for each in refused)
        first.exec_command("echo 7")
        assert first.recv(9) == b"7\n"


def test_tunnels_that_are_refused_together_each_say_that_nothing_listens(lab):
    pooled = shell(lab)
    with socket.socket() as deaf, ThreadPoolExecutor(20) as threads:
        deaf.bind(("127.0.0.1", 0))
        refused = [threads.submit(pooled.connect, *deaf.getsockname(), as_user="alice") for _ in range(100)]
    assert {type(each.exception()) for each in refused} == {tunnels.NotListening}


@pytest.mark.parametrize("login", [False, True])
@pytest.mark.parametrize("transport", ["ssh", "sudo"])
def test_a_command_arrives_whole_past_start_up_files_that_read_and_set_a_locale(lab, transport, login):
    text = "é€😀 \\ \t\n\x01\x7f".encode() * 20_000 + b"\xff\xc3"
    profile = "export LC_ALL=C.UTF-8; read -r line"
    lab.run(f"echo '{profile}' >/home/carol/.bash_profile")
    try:
        command = f"printf %s '{text.decode(errors='surrogateescape')}'; cat"
        assert shell(lab, transport).run(command, as_user="carol", login=login).stdout == text
    finally:
        lab.run("rm /home/carol/.bash_profile")


@pytest.mark.parametrize("login", [False, True])
def test_a_command_that_is_cut_short_is_not_run(lab, monkeypatch, login):
    send = paramiko.Channel.sendall
    monkeypatch.setattr(paramiko.Channel, "sendall", lambda channel, data: send(channel, data[:-1]))
    with pytest.raises(Unavailable, match="No shell"):
        shell(lab).run("touch cut-short", as_user="carol", login=login)
    assert "cut-short" not in lab.run("ls /home/carol")


def test_a_command_whose_input_never_ends_does_not_lie_in_wait(lab, monkeypatch):
    """It would otherwise run when sshd gives up on a lost connection, long after the portal has sent it again."""
    monkeypatch.setattr(paramiko.Channel, "shutdown_write", lambda _channel: None)
    run = partial(shell(lab).run, "echo 7", as_user="alice", timeout=15)
    with ThreadPoolExecutor() as threads:
        assert list(threads.map(lambda login: run(login=login).text, (False, True))) == ["7\n", "7\n"]


def test_a_failed_command_answers_behind_a_strict_profile(lab):
    with lab.profile("carol", "set -eu", ".profile"):
        result = shell(lab).run("echo $-$UNSET; exit 3", as_user="carol", login=True)
    assert (result.status, "e" in result.text) == (3, False)


def test_a_slow_bashrc_is_read_only_by_the_shell_that_sshd_starts(lab):
    lab.run("cd /home/carol; cp .bashrc .kept; echo 'echo once >>~/readings' >.bashrc")
    try:
        assert shell(lab).run("cat readings", as_user="carol").text == "once\n"
    finally:
        lab.run("cd /home/carol; cp .kept .bashrc; rm .kept readings")


def test_a_dead_connection_is_replaced(lab):
    relay = Relay(lab.ssh_port)
    pooled = shell(lab, port=relay.port)
    first = pooled.run("echo $SSH_CONNECTION", as_user="alice").text
    relay.cut()
    with pytest.raises(Unavailable, match="cannot be reached"):
        pooled.run("true", as_user="alice")
    relay.open()
    assert pooled.run("echo $SSH_CONNECTION", as_user="alice").text not in ("", first)
    relay.cut()


def test_an_answer_counts_though_the_connection_dies_as_its_channel_closes(lab, monkeypatch):
    def close(channel):
        monkeypatch.undo()
        raise EOFError

    monkeypatch.setattr(paramiko.Channel, "close", close)
    assert shell(lab).run("echo 7", as_user="alice").text == "7\n"


def test_a_host_with_another_key_is_not_used(lab):
    with pytest.raises(Unavailable, match="host key"):
        shell(lab, host_keys=[Path(lab.env["LAB_USER_KEY"] + ".pub").read_text()]).run("true", as_user="alice")


@pytest.mark.parametrize("user", ["root", "-oProxyCommand=x", "alice bob", ""])
def test_root_and_malformed_names_are_refused(lab, user):
    with pytest.raises(Refused):
        shell(lab).run("true", as_user=user)


def test_an_account_below_min_uid_runs_nothing(lab):
    with pytest.raises(Refused, match="system account"):
        shell(lab, min_uid=5000).run("touch ran", as_user="alice")
    assert not (lab.root / "home/alice/ran").exists()


def test_debians_slurm_user_is_a_system_account_despite_its_high_uid(lab):
    lab.run("usermod -s /bin/bash -p '*' slurm")
    try:
        with pytest.raises(Refused, match="system account"):
            shell(lab).run("true", as_user="slurm")
    finally:
        lab.run("usermod -s /usr/sbin/nologin slurm")


def test_sudo_that_is_not_allowed_says_so(lab):
    with pytest.raises(Unavailable, match="sudo"):
        shell(lab, "sudo").run("true", as_user="restd")


def test_a_slow_command_has_an_unknown_outcome(lab):
    with pytest.raises(OutcomeUnknown):
        shell(lab).run("sleep 5", as_user="alice", timeout=0.5)


def test_files_are_read_with_the_users_own_rights(lab):
    lab.run("umask 077; echo 0123456789 >/tmp/bobs", "bob")
    lab.run("ln -sf /tmp/bobs link; rm -f pipe; mkfifo pipe", "alice")
    pooled = shell(lab)
    assert files.read(pooled, "/tmp/bobs", as_user="bob", offset=2, length=3) == files.Chunk(b"234", 2, 11)
    assert files.read(pooled, "/tmp/bobs", as_user="bob", offset=0, length=3, follow=True) == files.Chunk(
        b"89\n", 8, 11
    )
    assert files.read(pooled, "pipe", as_user="alice", offset=0, length=9) is None
    with pytest.raises(Refused, match="permission"):
        files.read(pooled, "link", as_user="alice", offset=0, length=9)
