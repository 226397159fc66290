"""Anyone on the cluster can connect to an SSH session's port. Only those who sign in count."""

import socket
import subprocess
import time
from contextlib import ExitStack

from accounts import keys
from clusters import connections
from tests.support import eventually
from tests.workspace.sessions.driving import started
from workspace.sessions import agent_client


def test_connections_that_do_not_sign_in_are_no_use_and_keep_nobody_out(app, on_lab, new_key):
    session, key = started(app, on_lab, "ssh"), new_key()
    port, line = session.report["ssh_port"], keys.add(session.owner, key.public).line
    app.tasks.clear()
    (known := key.path.with_name("known_hosts")).write_text(f"lab-gpu {session.report['host_key']}\n")
    options = ["-F/dev/null", "-oBatchMode=yes", "-oHostKeyAlias=lab-gpu", f"-oUserKnownHostsFile={known}", f"-p{port}"]

    def idle_seconds():
        return agent_client.target_of(session).status(connections.shell(app.cluster), [line]).idle_seconds

    idle_seconds()
    began = time.monotonic()
    with ExitStack() as held:
        silent = [held.enter_context(socket.create_connection(("127.0.0.1", port), 30)) for _ in range(35)]
        for connection in silent:
            connection.recv(100)
        assert subprocess.run(["ssh", *options, "-i", new_key().path, "bob@127.0.0.1", "true"]).returncode == 255
        assert time.monotonic() - began <= idle_seconds()

        command = ["ssh", *options, "-i", key.path, "bob@127.0.0.1", "echo in; cat"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
            assert owner.stdout.readline() == b"in\n"
            assert idle_seconds() == 0
        eventually(lambda: idle_seconds() > 0)
