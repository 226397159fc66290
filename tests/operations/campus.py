"""A campus as docker-compose.yml describes it, run as plain processes. Each sees only what is mounted into it."""

import json
import os
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import httpx
import pathspec

from tests.support import ROOT, eventually, free_port, listens, need

HOST, APPS = "localhost", "apps.localhost"


def compose_config(folder):
    """With the `config` in that folder, as Docker Compose reads it."""
    program = shutil.which(os.environ.get("TEST_COMPOSE", "docker-compose"))
    need("Docker Compose", program)
    shutil.copytree(ROOT / "deploy", folder / "deploy")
    shutil.copy(ROOT / "docker-compose.yml", folder)
    done = subprocess.run([program, "config", "--format", "json"], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def install_as_the_image_does(folder):
    """The Dockerfile's last pip command, on what .dockerignore lets through. The libraries are this environment's."""
    ignored = pathspec.GitIgnoreSpec.from_lines((ROOT / ".dockerignore").read_text().splitlines())
    ignored_here = [each.name for each in ROOT.iterdir() if ignored.match_file(each.name)]
    shutil.copytree(ROOT, folder / "source", ignore=lambda place, _: ignored_here if place == str(ROOT) else [])
    *_, line = (each for each in (ROOT / "Dockerfile").read_text().splitlines() if "/pip install" in each)
    pip = [sys.executable, "-m", "pip", *line.split()[2:], "--quiet", "--target", folder / "installed"]
    subprocess.run(pip, cwd=folder / "source", check=True, capture_output=True)
    return folder / "installed"


def certificate_for(folder, *names, days=30):
    folder.mkdir(parents=True, exist_ok=True)
    request = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days {days} -subj /CN=portal"
    covers = "subjectAltName=" + ",".join(f"DNS:{each}" for each in names)
    files = ["-out", "fullchain.pem", "-keyout", "privkey.pem"]
    subprocess.run([*request.split(), "-addext", covers, *files], cwd=folder, check=True, capture_output=True)
    return folder / "fullchain.pem"


def start_proxy(portal, root, variables):
    """As nginx's image does: envsubst on the template, inside an http block. `root` stands for /."""
    need("nginx and envsubst", shutil.which("nginx") and shutil.which("envsubst"))
    names = " ".join(f"${name}" for name in variables)
    template = (ROOT / "deploy/nginx.conf.template").read_text()
    filled = subprocess.run(
        ["envsubst", names], input=template, env=os.environ | variables, capture_output=True, text=True
    )
    text = filled.stdout.replace(" /etc/", f" {root}/etc/").replace("/var/log/nginx", str(root))
    scratch = "".join(f"{kind}_temp_path {root};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    main = f"daemon off; master_process off; pid {root}/pid; events {{}} http {{ {scratch}\n{text} }}"
    (root / "nginx.conf").write_text(main)
    process = portal.start("nginx", "-e", "stderr", "-c", root / "nginx.conf")
    eventually(lambda: process.poll() is not None or listens(int(variables["PORTAL_HTTPS_PORT"].split(":")[1])))
    assert process.poll() is None, portal.log.read_text()


def proxy_variables(https_port, upstream_port):
    ports = {"PORTAL_HTTP_PORT": free_port(), "PORTAL_HTTPS_PORT": https_port, "PORTAL_UPSTREAM": upstream_port}
    return {name: f"127.0.0.1:{port}" for name, port in ports.items()}


def client_of(port, certificate):
    tls = ssl.create_default_context(cafile=certificate)
    return httpx.Client(base_url=f"https://{HOST}:{port}", verify=tls, trust_env=False, timeout=60)


class Campus:
    """Only addresses, ports and the roots of paths differ from the compose file."""

    def __init__(self, portal):
        self.portal = portal
        self.config = compose_config(portal.folder)
        self.services = self.config["services"]
        self.installed = install_as_the_image_does(portal.folder)

    def root(self, name):
        root, service = self.portal.folder / "roots" / name, self.services[name]
        if not root.exists():
            mounts = {each["target"]: each["source"] for each in service.get("volumes", []) if each["type"] == "bind"}
            mounts |= {
                each["target"]: self.config["secrets"][each["source"]]["file"] for each in service.get("secrets", [])
            }
            for target, source in mounts.items():
                (place := Path(f"{root}{target}")).parent.mkdir(parents=True, exist_ok=True)
                (shutil.copytree if Path(source).is_dir() else shutil.copy)(source, place)
        return root

    def _env(self, name):
        given = {key: self._moved(name, value) for key, value in self.services[name].get("environment", {}).items()}
        own = {"PATH": f"{self.installed}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}"}
        return given | own | {"PYTHONPATH": str(self.installed)}

    def _moved(self, name, word):
        word = "127.0.0.1" if word == "0.0.0.0" else word
        if word == "8000" or ":8000/" in word:
            return word.replace("8000", str(self.portal.port))
        return f"{self.root(name)}{word}" if word.startswith("/") else word

    def start(self, name, *more):
        command = [self._moved(name, each) for each in self.services[name]["command"]]
        return self.portal.start(*command, *more, env=self._env(name))

    def run(self, name, *command):
        options = {"env": self.portal.env | self._env(name), "cwd": self.portal.folder, "text": True}
        return subprocess.run([self._moved(name, each) for each in command], capture_output=True, **options)

    def is_healthy(self, name):
        return self.run(name, *self.services[name]["healthcheck"]["test"][1:]).returncode == 0
