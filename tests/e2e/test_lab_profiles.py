"""The main path on clusters that the portal did not set up, with real processes and the shipped defaults."""

import os
import pty
import select
import subprocess

from tests.support import eventually
from tests.support.lab import second_factor_code
from tests.support.relay import Relay
from tests.support.running import wait_for_state


def test_an_existing_tcsh_user_runs_a_gpu_job_and_reads_its_log_on_each_profile(campus_lab, bare_lab, portal):
    """One portal serves both, so that the two jobs wait for the poller at the same time."""
    bare = bare_lab.site_text().replace('name = "lab"', 'name = "bare"')
    portal.env |= portal.write_site(campus_lab.site_text() + bare[bare.index("[[clusters]]") :])
    portal.serve()
    api = portal.api("tina")

    def submit(cluster, options):
        script = f"#!/bin/bash\n#SBATCH --gres=gpu:2 {options}\necho $USER $SHELL $(hostname) $CUDA_VISIBLE_DEVICES\n"
        return api.post("jobs", json={"cluster": cluster, "script": script}).json()["id"]

    def log_of(job_id):
        wait_for_state(api, job_id, "completed")
        return api.get(f"jobs/{job_id}/log").text

    on_campus, on_bare = submit("lab", "-p gpu"), submit("bare", "")
    assert log_of(on_campus) == "tina /bin/tcsh rack-gpu01 0,1\n"
    assert log_of(on_bare) == "tina /bin/tcsh gpu-1 0,1\n"


def test_personal_mode_asks_for_the_second_factor_once(campus_lab, portal):
    relay = Relay(campus_lab.ssh_port + 3)
    folder = portal.folder / "home/.ssh"
    folder.mkdir(parents=True)
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{relay.port} {campus_lab.host_key}\n")
    (folder / "config").write_text(f"IdentityFile {campus_lab.env['LAB_USER_KEY']}\n")
    portal.env |= {"HOME": str(folder.parent), "SSH_AUTH_SOCK": "", "PORTAL_SSH": f"zoe@127.0.0.1:{relay.port}"}
    keyboard, terminal = pty.openpty()
    command = ["setsid", "--ctty", *portal.program, "serve", "--port", str(portal.port)]
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    portal.processes.append(subprocess.Popen(command, env=portal.env, cwd=portal.folder, **streams))
    screen = bytearray()

    def shows(text):
        while select.select([keyboard], [], [], 0)[0]:
            screen.extend(os.read(keyboard, 4096))
        return screen.count(text.encode())

    try:
        eventually(lambda: shows("Verification code"))
        os.write(keyboard, f"{(code := second_factor_code())}\n".encode())
        eventually(lambda: shows("/link/"))
        api = portal.api("zoe")
        script = "#!/bin/bash\n#SBATCH -p mig --gres=gpu:3g.40gb:1 -o personal.out\necho $USER\n"
        api.post("jobs", json={"cluster": "127.0.0.1", "script": script}).raise_for_status()
        alone = {"Connection": "close"}  # The cut may come as this download closes its file, and ends its connection.
        eventually(lambda: api.get("files/content", params={"path": "personal.out"}, headers=alone).text == "zoe\n")
        relay.cut()
        relay.open()
        eventually(lambda: "start it again" in api.get("files").text)
        assert shows("Verification code") == 1
        assert not shows(code)
    finally:
        portal.stop()
        campus_lab.run("rm -f personal.out", "zoe")
        relay.cut()
        os.close(keyboard)
        os.close(terminal)
