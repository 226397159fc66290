"""The Slurm lab, as tests see it."""

import base64
import fcntl
import hmac
import os
import re
import shutil
import subprocess
import tempfile
import time
import tomllib
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import pytest

from clusters.site import Site
from tests.support import ROOT, eventually, need

SCRIPT = ROOT / "lab/slurm-lab"


def call_script(profile, *arguments, **options):
    environment = os.environ | {"SLURM_LAB_PROFILE": profile}
    return subprocess.run([SCRIPT, *arguments], env=environment, **options)


class Lab:
    def __init__(self, kind=""):
        """`kind` is the lab's profile: campus, bare, or empty for the default."""
        self.kind = kind
        self.env = dict(re.findall(r"(\w+)=(\S+)", self._call("env")))
        self.root = Path(self.env["LAB_ROOT"])
        self.ssh_port = int(self.env["LAB_SSH_PORT"])
        self.rest_port = int(self.env["LAB_REST_URL"].rpartition(":")[2])
        self.host_key = " ".join(Path(self.env["LAB_HOST_KEY"]).read_text().split()[:2])

    @cached_property
    def release(self):
        """Such as 24.11."""
        return re.search(r"\d+\.\d+", self.run("sinfo --version"))[0]

    def _call(self, *arguments, **options):
        done = call_script(self.kind, *arguments, capture_output=True, text=True, errors="replace", **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def run(self, command, user="root", stdin=""):
        return self._call("run", "-u", user, "bash", "-lc", command, input=stdin).strip()

    def home(self, user):
        """The user's home as this machine reaches it. On the campus, that is on its file server."""
        if self.kind != "campus":
            return self.root / "home" / user
        return Path(f"/proc/{Path(f'{self.root}.pid').read_text().strip()}/root/lab/homes/{user}")

    def site_text(self, transport="ssh"):
        return self._call("site", transport)

    def site(self, transport="ssh", **changes):
        """`sudo` is SSH through the service account."""
        data = tomllib.loads(self.site_text("ssh" if transport == "sudo" else transport))
        cluster = data["clusters"][0]
        if transport == "sudo":
            cluster["ssh"] |= {"ca_key_file": None, "sudo_user": "portal", "sudo_key_file": self.env["LAB_USER_KEY"]}
        for key, value in ({"status_calls_per_minute": 6000} | changes).items():
            cluster[key] = cluster.get(key, {}) | value if isinstance(value, dict) else value
        return Site.model_validate(data)

    def ssh(self, user, key, command):
        """With the real client, and that key alone."""
        known = key.path.with_name("known_hosts")
        known.write_text(f"[127.0.0.1]:{self.ssh_port} {self.host_key}\n")
        options = ["-F/dev/null", "-oBatchMode=yes", "-oIdentitiesOnly=yes", f"-oUserKnownHostsFile={known}"]
        target = [f"-p{self.ssh_port}", "-i", key.path, f"{user}@127.0.0.1"]
        return subprocess.run(
            ["ssh", *options, *target, command], capture_output=True, text=True, stdin=subprocess.DEVNULL
        )

    def sbatch(self, user, options=""):
        """What it prints, even if it refuses."""
        return self.run(f"sbatch {options} --wrap true 2>&1 || true", user)

    def job(self, job_id):
        return dict(re.findall(r"(\S+?)=(\S*)", self.run(f"scontrol -o -d show job {job_id}").splitlines()[0]))

    def ids_with(self, marker):
        lines = self.run("squeue -h -t all -o '%F %k'").splitlines()
        return sorted({line.split()[0] for line in lines if marker in line})

    def clear(self):
        self.run("squeue -h -o %F | xargs -r scancel -Q")
        eventually(lambda: not self.run("squeue -h -o %i"))

    @contextmanager
    def without_accounting(self):
        self.run("pid=$(pidof slurmdbd); kill $pid; while kill -0 $pid; do sleep 0.1; done")
        try:
            yield
        finally:
            self.run("runuser -u slurm -- env LD_LIBRARY_PATH=/lab/lib /usr/sbin/slurmdbd </dev/null &>/dev/null")
            self.run("until sacctmgr -n show cluster; do sleep 0.2; done")

    @contextmanager
    def with_operator(self):
        """With the poller let past the campus's PrivateData, as the doctor advises."""
        self.run("sacctmgr -i modify user portal set adminlevel=operator")
        try:
            yield
        finally:
            self.run("sacctmgr -i modify user portal set adminlevel=none")

    @contextmanager
    def profile(self, user, line, name=".bashrc"):
        """With this line at the top of one of the user's start-up files."""
        path = self.home(user) / name
        before = path.read_text()
        path.write_text(f"{line}\n{before}")
        try:
            yield
        finally:
            path.write_text(before)

    @contextmanager
    def configured(self, expression):
        """With slurm.conf changed by a sed expression."""
        path = Path(self.env["LAB_SLURM_CONF"])
        before = path.read_text()
        self.run(f"sed -i '{expression}' /{path.relative_to(self.root)} && scontrol reconfigure")
        try:
            yield
        finally:
            path.write_text(before)
            self.run("scontrol reconfigure")


def second_factor_code():
    """Work out the campus's current code, as a phone does by RFC 6238."""
    secret = base64.b32decode("JBSWY3DPEHPK3PXPJBSWY3DPEH======")
    digest = hmac.digest(secret, int(time.time() // 30).to_bytes(8), "sha1")
    return f"{(int.from_bytes(digest[digest[-1] & 15 :][:4]) & 0x7FFFFFFF) % 10**6:06}"


def need_lab():
    need("root and debootstrap, for the Slurm lab", os.geteuid() == 0 and shutil.which("debootstrap"))


@pytest.fixture(scope="session")
def running_lab():
    need_lab()
    was_running = call_script("", "status").returncode == 0
    call_script("", "up", check=True)
    yield Lab()
    if not was_running:
        call_script("", "down", check=True)


@pytest.fixture
def lab(running_lab, request):
    # Tests with no mark run beside the lab's own, whose jobs this fixture would then cancel.
    assert request.node.get_closest_marker("lab"), "A test that asks for the lab by name needs pytest.mark.lab."
    with _turn_at("default"):
        yield running_lab
        running_lab.clear()


@contextmanager
def _turn_at(kind):
    """Test runs that go on side by side share one lab of each profile, and take turns at it."""
    name = f"gpu-portal-lab-{kind}-{os.environ.get('SLURM_LAB_SHIFT', '0')}.lock"
    with Path(tempfile.gettempdir(), name).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@pytest.fixture(scope="session")
def use_profile():
    """Start a profile's lab when a test first needs it, and stop it when the run ends."""
    need_lab()
    started = set()

    @contextmanager
    def use(kind):
        with _turn_at(kind):
            if call_script(kind, "status").returncode:
                started.add(kind)
                call_script(kind, "up", check=True)
            yield (lab := Lab(kind))
            lab.clear()

    yield use
    for kind in started:
        with _turn_at(kind):
            call_script(kind, "down", check=True)


@pytest.fixture
def campus_lab(use_profile):
    with use_profile("campus") as lab:
        yield lab


@pytest.fixture
def bare_lab(use_profile):
    with use_profile("bare") as lab:
        yield lab
