"""A real Ray behind a real nginx with TLS, a self-signed certificate, and Basic credentials or Ray's own token.

Ray listens on every address that it finds, reports usage and asks cloud metadata addresses where it is. So it runs in a
network namespace that has only loopback, and a second nginx in there offers its dashboard on a Unix socket.
"""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import zipfile
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from schedulers.https import Endpoint
from schedulers.ray.backend import RayBackend
from tests.support import eventually, free_port, need
from tests.support.certificates import self_signed
from tests.support.services import daemon

NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
CPUS, MEMORY_MIB, GPU_TYPE = 4, 4096, "T4"

_NGINX = """
daemon off; master_process off; pid {folder}/{name}.pid; error_log {folder}/{name}.log;
events {{}}
http {{
    access_log off; client_max_body_size 0;
    client_body_temp_path {folder}/{name}; proxy_temp_path {folder}/{name}; fastcgi_temp_path {folder}/{name};
    uwsgi_temp_path {folder}/{name}; scgi_temp_path {folder}/{name};
    proxy_http_version 1.1; proxy_buffering off; proxy_request_buffering off;
    {servers}
}}
"""
_INSIDE = """
ip link set lo up
"$1" -c "$2/inner.conf" -e "$2/inner.log" &
ray start --head --block --disable-usage-stats --node-ip-address=127.0.0.1 --temp-dir="$2/ray" "${@:3}" &
wait $!  # As the first process it must reap orphans, or Ray waits for each one that it stops.
"""


class Ray:
    def __init__(self, folder):
        self.folder, self.port, self.bearer_port = folder, free_port(), free_port()
        self.url, self.bearer_url = f"https://127.0.0.1:{self.port}", f"https://127.0.0.1:{self.bearer_port}"
        self.certificate_file, self._key_file = self_signed(folder, "ray")
        self.password, self.token = secrets.token_hex(16), secrets.token_hex(16)
        self.basic_file, self.token_file = folder / "basic", folder / "token"
        self.basic_file.write_text(f"portal:{self.password}\n")
        self.token_file.write_text(f"{self.token}\n")
        self.endpoint = Endpoint(self.url, basic_file=self.basic_file, pinned_certificate_file=self.certificate_file)
        self._socket = folder / "dashboard.sock"
        # Past the proxy, as someone on the cluster's own network would call it.
        self.direct = httpx.Client(
            base_url="http://localhost",
            transport=httpx.HTTPTransport(uds=str(self._socket)),
            headers={"Authorization": f"Bearer {self.token}"},
            timeout=30,
        )

    def backend(self, **options):
        return RayBackend(self.endpoint, **options)

    def site_text(self, name="ray", more="", serves="shared = true"):
        """One cluster of a site file. `more` goes into its [clusters.ray] section."""
        return f"""
            [[clusters]]
            name = "{name}"
            transport = "ray"
            status_calls_per_minute = 600
            [clusters.ray]
            url = "{self.url}"
            basic_file = "{self.basic_file}"
            pinned_certificate_file = "{self.certificate_file}"
            {serves}
            {more}
        """

    def clear(self):
        def stop_all():
            live = [job for job in self.direct.get("/api/jobs/").json() if job["status"] in ("PENDING", "RUNNING")]
            return not [self.direct.post(f"/api/jobs/{job['submission_id']}/stop") for job in live]

        eventually(stop_all)

    @contextmanager
    def running(self, venv):
        self._write_settings()
        environment = {
            "PATH": f"{venv}/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(self.folder),
            "LANG": "C.UTF-8",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Or it looks for a route to the internet to learn its address.
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.token,
            "RAY_DASHBOARD_NO_CACHE": "1",
            "RAY_memory_monitor_refresh_ms": "0",
            "RUNTIME_ENV_RETRY_TIMES": "1",
            "RAY_enable_worker_prestart": "0",
            "RAY_raylet_start_wait_time_s": "300",  # For a busy machine, as are the next two.
            "RAY_agent_register_timeout_ms": "300000",
            "RAY_worker_register_timeout_seconds": "300",
        }
        # When the first process of a PID namespace ends, the kernel ends all the others.
        apart = ["unshare", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]
        shape = [f"--num-cpus={CPUS}", "--num-gpus=1", f"--memory={MEMORY_MIB * 2**20}"]
        shape += [f'--resources={{"accelerator_type:{GPU_TYPE}": 1}}', "--object-store-memory=100000000"]
        command = [*apart, "bash", "-ec", _INSIDE, "bash", NGINX, self.folder, *shape]
        log = self.folder / "ray.log"
        with log.open("w") as output:
            ray = subprocess.Popen(command, env=environment, cwd=self.folder, stdout=output, stderr=output)
        try:
            eventually(lambda: ray.poll() is not None or self._has_a_node(), 90)
            assert ray.poll() is None, log.read_text()
            outer = [NGINX, "-c", self.folder / "outer.conf", "-e", self.folder / "outer.log"]
            with daemon(outer, self.port):
                yield self
        finally:
            ray.send_signal(signal.SIGKILL)
            ray.wait()

    def _has_a_node(self):
        with suppress(httpx.HTTPError, ValueError, KeyError):
            return self.direct.get("/api/v0/nodes").json()["data"]["result"]["result"]

    def _write_settings(self):
        # Even with statistics off, Ray asks the metadata addresses unless it finds this file.
        (self.folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        (self.folder / "passwords").write_text(f"portal:{{PLAIN}}{self.password}\n")
        tls = f"ssl_certificate {self.certificate_file}; ssl_certificate_key {self._key_file};"
        onward = f"location / {{ proxy_pass http://unix:{self._socket}; }}"
        servers = {
            "inner": f"server {{ listen unix:{self._socket}; location / {{ proxy_pass http://127.0.0.1:8265; }} }}",
            "outer": f"""
                server {{ listen 127.0.0.1:{self.port} ssl; {tls} {onward}
                    auth_basic Ray; auth_basic_user_file {self.folder}/passwords;
                    proxy_set_header Authorization "Bearer {self.token}"; }}
                server {{ listen 127.0.0.1:{self.bearer_port} ssl; {tls} {onward} }}
            """,
        }
        for name, text in servers.items():
            (self.folder / f"{name}.conf").write_text(_NGINX.format(folder=self.folder, name=name, servers=text))


def greeting_wheel(folder):
    """A package that pip can install with no index."""
    with zipfile.ZipFile(path := folder / "greeting-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", "print('hello from a wheel')")
        wheel.writestr("greeting-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
        wheel.writestr("greeting-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("greeting-1.0.dist-info/RECORD", "")
    return path


@pytest.fixture(scope="session")
def running_ray():
    venv = os.environ.get("TEST_RAY_VENV", "")
    need("Ray in TEST_RAY_VENV", venv and Path(venv, "bin/ray").exists())
    need("nginx and ip", NGINX and shutil.which("ip", path="/usr/sbin:/usr/bin:/sbin:/bin"))
    need("root, to keep Ray off the network", os.geteuid() == 0)
    # A short path, because Ray puts Unix sockets deep inside it.
    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder,
        Ray(Path(folder)).running(venv) as running,
    ):
        yield running


@pytest.fixture
def ray(running_ray):
    yield running_ray
    running_ray.clear()
