"""init, and the files in deploy/ and at the root that run what it wrote."""

import hashlib
import json
import os
import pty
import re
import shutil
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import uvicorn
import yaml
from playwright.sync_api import expect
from websockets.sync.client import connect

from clusters.site import loading
from operations.findings import find
from operations.probes import services, spaces
from operations.probes.cluster import Probe
from tests.operations import campus
from tests.operations.campus import APPS, HOST, Campus
from tests.support import ROOT, eventually, free_port, listens, need
from tests.support.adopting import DUMP
from tests.support.running import click, look, menu, run_job

SSHD = ("etc/ssh/sshd_config", "etc/ssh/sshd_config.d/lab.conf")


@contextmanager
def init_as(admin, lab, portal):
    """The arguments for init. Afterwards the lab's sshd and sudoers are as they were."""
    folder = portal.folder / "home/.ssh"
    folder.mkdir(parents=True)
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{lab.ssh_port} {lab.host_key}\n")
    (folder / "config").write_text(f"IdentityFile {lab.env['LAB_USER_KEY']}\n")
    portal.env["HOME"] = str(folder.parent)
    portal.env.pop("SSH_AUTH_SOCK", None)
    before = {lab.root / each: (lab.root / each).read_text() for each in (*SSHD, "lab/user_ca.pub")}
    yield ["init", "--ssh", f"{admin}@127.0.0.1:{lab.ssh_port}"]
    for path, text in before.items():
        path.write_text(text)
    lab.run("rm -rf /etc/sudoers.d/gpu-portal /tmp/login-node; kill -HUP $(cat /run/sshd.pid)")
    eventually(lambda: listens(lab.ssh_port))


@pytest.fixture
def admins_ssh(lab, portal):
    with init_as("bob", lab, portal) as arguments:
        yield arguments


@pytest.fixture
def operators_ssh(campus_lab, portal):
    """The campus's admin is u005, who is an operator in Slurm."""
    campus_lab.run("sacctmgr -i modify user u005 set adminlevel=operator")
    with init_as("u005", campus_lab, portal) as arguments:
        yield arguments
    campus_lab.run("sacctmgr -i modify user u005 set adminlevel=none")


def set_up_login_node(lab, portal):
    """The lab has no systemd, so `systemctl reload` is given its meaning."""
    shutil.copytree(portal.folder / "config/login-node", lab.root / "tmp/login-node")
    script = "/tmp/login-node/setup.sh"
    reload = "systemctl() { kill -HUP $(cat /run/sshd.pid); }"
    said = lab.run(f"PATH=$PATH:/usr/sbin sh -c '{reload}; . {script}' {script} 2>&1")
    eventually(lambda: listens(lab.ssh_port))
    return said


def test_a_campus_from_init_to_a_job(campus_lab, portal, operators_ssh, empty_postgres_url, mailbox, new_page):
    """The steps of docs/install.md, on a cluster that has users already."""
    lab, dump_command = campus_lab, DUMP.replace("dump lab", "dump campus")
    port, redis_port, config = free_port(), free_port(), portal.folder / "config"
    addresses = [
        "--url",
        f"https://{HOST}:{port}",
        "--apps-url",
        f"https://*.{APPS}:{port}",
        "--email-url",
        mailbox.url,
    ]
    lab.run(f"sed -i /TrustedUserCAKeys/d /{SSHD[1]}")
    dump = lab.run(dump_command)
    assert "User - 'tina'" in dump
    done = portal.command(*operators_ssh, *addresses, "--link-domain", "example.edu")
    assert "4 nodes in 5 partitions. GPUs: 2 × 1g.10gb, 1 × 3g.40gb, 5 × A100" in done.stdout, done.stderr
    assert [path.name for path in (config / "login-node").iterdir()] == ["setup.sh"]
    assert not re.search("sudoers|sacctmgr", done.stdout)
    assert config.stat().st_mode & 0o777 == 0o700
    set_up_login_node(lab, portal)
    portal.env["SSL_CERT_FILE"] = str(certificate := campus.certificate_for(config / "tls", HOST, f"*.{APPS}"))
    (config / "secrets/database_url").write_text(empty_postgres_url)
    broker = config / "secrets/broker_url"
    broker.write_text(broker.read_text().replace("broker:6379", f"127.0.0.1:{redis_port}"))

    site = config / "site/site.toml"  # On the default budget of calls, last month's jobs take minutes to come.
    site.write_text(site.read_text().replace("poll_user", "status_calls_per_minute = 600\npoll_user"))

    stack = Campus(portal)
    assert [name for name in stack.services if list(stack.root(name).rglob("user_ca"))] == ["worker"]
    assert [name for name, each in stack.services.items() if "ports" in each or "healthcheck" not in each] == ["proxy"]
    secrets = [each.read_text().strip() for each in (config / "secrets").iterdir()]
    assert [each for each in secrets if each in json.dumps(stack.config)] == []
    stack.start("broker", "--bind", "127.0.0.1", "--port", str(redis_port))
    together = [stack.start(name) for name in ("web", "worker", "beat")]  # On an empty database.
    eventually(lambda: any(each.poll() for each in together) or listens(portal.port), 180)
    eventually(lambda: any(each.poll() for each in together) or stack.is_healthy("web"), 180)
    assert [each.poll() for each in together] == [None] * 3, portal.log.read_text()
    variables = stack.services["proxy"]["environment"] | campus.proxy_variables(port, portal.port)
    campus.start_proxy(portal, stack.root("proxy"), variables)

    options = ["--user", "u005", "--partition", "cpu", "--mail-to", "admin@example.edu"]
    done = stack.run("worker", "gpu-portal", "doctor", *options)
    doubts = re.findall(r"(?m)^(?:warn|FAIL) +((?:campus: )?.*?):", done.stdout)
    # The campus's accounting does not record which kind of GPU a job had.
    assert doubts == ["backup", "campus: GPU shares"], done.stdout + done.stderr
    assert all(f"ok    {each}" in done.stdout for each in ("proxy for web apps", "campus: shared home", "campus: root"))
    assert (done.returncode, mailbox.wait_for("admin@example.edu", "A test").get_content().strip()) == (
        0,
        "Mail works.",
    )
    done = stack.run("worker", "gpu-portal", "adopt")
    assert "campus: 480 people" in done.stdout, done.stderr

    browser, api = campus.client_of(port, certificate), campus.client_of(port, certificate)
    done = stack.run("web", "gpu-portal", "link", "u005", "--create", "--admin", "--email", "u005@example.edu")
    home = browser.get(link := done.stdout.split()[-1], follow_redirects=True)
    assert ("Sign out" in home.text, "Strict-Transport-Security" in home.headers) == (True, True)
    assert browser.get("/static/vendor/htmx.min.js").is_success
    session = browser.get("/", headers={"Host": f"{'0' * 32}.{APPS}:{port}"})
    assert "Open this session from the portal" in session.text
    assert "People with access" in browser.get("/adopt/").text

    tina = new_page(ignore_https_errors=True)
    tina.goto(f"https://{HOST}:{port}")
    sign_up_and_run_a_job(tina, mailbox)
    menu(tina, "My jobs")
    second_page = f"{tina.url}?page=2"
    eventually(lambda: tina.goto(second_page) and tina.get_by_text("train-600").count())  # It is 31 days old.
    look(tina, "moved-in-jobs")
    token = stack.run("web", "gpu-portal", "token", "zoe").stdout.split()[-1]  # Her association lets her in.
    api.base_url, api.headers["Authorization"] = api.base_url.join("/api/v1/"), f"Bearer {token}"
    assert run_job(api, "#SBATCH -p gpu --gres=gpu:1\necho $USER $CUDA_VISIBLE_DEVICES") == "zoe 0\n"
    assert lab.run(dump_command) == dump
    assert stack.is_healthy("beat")

    for _ in range(40):  # New connections, so that both processes get some.
        assert httpx.get(f"{portal.url}/metrics", trust_env=False).status_code == 401
    found = scraped(portal, port, certificate, config / "secrets/metrics_token")
    assert (found('gpu_portal_requests_total{status="401"}'), found("gpu_portal_cluster_up")) == ("40", "1")

    for each in reversed(together):  # Before the broker, whose loss they would log.
        each.terminate()
    for each in together:
        each.wait(30)
    portal.stop()
    output, access = portal.log.read_text(), (stack.root("proxy") / "access.log").read_text()
    for log in (output, access):
        assert [json.loads(line)["status"] for line in log.splitlines() if home.headers["X-Request-ID"] in line] in (
            [200],
            ["200"],
        )
        assert [each for each in (link.split("/")[-2], token, *secrets) if each in log] == []


def sign_up_and_run_a_job(page, mailbox):
    click(page, "Sign up", "link")
    page.get_by_label("Full name").fill("Tina Tcsh")
    page.get_by_label("Email").fill("tina@example.edu")
    page.get_by_label("Password").fill("correct horse battery")
    click(page, "Sign Up")
    mail = mailbox.wait_for("tina@example.edu", "Confirm").get_content()
    page.goto(re.search(r"https://\S+confirm-email\S+", mail)[0])
    click(page, "Confirm")
    look(page, "moved-in-home")
    menu(page, "New job")
    page.get_by_label("Command").fill('echo "$USER has $SHELL and GPU $CUDA_VISIBLE_DEVICES"')
    look(page, "moved-in-new-job")
    click(page, "Submit job")
    expect(page.locator("#state")).to_have_text("Completed")
    expect(page.get_by_role("region", name="Output")).to_contain_text("tina has /bin/tcsh and GPU ")


def scraped(portal, port, certificate, token_file):
    """By the real Prometheus, through the proxy."""
    need("Prometheus", shutil.which("prometheus"))
    job = {"job_name": "gpu-portal", "scheme": "https", "static_configs": [{"targets": [f"{HOST}:{port}"]}]}
    job |= {"authorization": {"credentials_file": str(token_file)}, "tls_config": {"ca_file": str(certificate)}}
    (portal.folder / "prometheus.yml").write_text(yaml.dump({"scrape_configs": [job | {"scrape_interval": "2s"}]}))
    own_port = free_port()
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address=127.0.0.1:{own_port}"]
    portal.start("prometheus", *options)
    eventually(lambda: listens(own_port))

    def ask(query):
        answer = httpx.get(f"http://127.0.0.1:{own_port}/api/v1/query", params={"query": query}, trust_env=False)
        return answer.is_success and answer.json()["data"]["result"]

    return lambda query: eventually(lambda: ask(query), 90)[0]["value"][1]


@pytest.mark.parametrize("more", [[], ["--sudo-group", "vision"]], ids=["beside another authority", "with sudo"])
def test_inits_lines_open_the_other_ways_in(lab, portal, admins_ssh, more):
    near, far = pty.openpty()
    os.write(near, b"gpu.example.edu\nhttps://gpu.example.edu/\n\nexample.edu\n\n/srv/taught\n")
    command = [*portal.program, *admins_ssh, "--with-helper", *more]
    done = subprocess.run(command, env=portal.env, cwd=portal.folder, stdin=far, capture_output=True, text=True)
    os.close(near), os.close(far)
    assert (done.returncode, done.stdout.count("Write it like https://")) == (0, 1), done.stderr
    assert "PORTAL_URL=https://gpu.example.edu\n" in (portal.folder / "config/portal.env").read_text()
    site = loading.load(portal.folder / "config/site/site.toml")
    assert (site.sign_in.allowed_domains, site.clusters[0].provisioning.slurm_account) == (["example.edu"], "normal")
    assert (site.clusters[0].adoption.associations, site.clusters[0].adoption.groups) == (not more, more[1:])
    probe = Probe(site.clusters[0], user="alice")
    assert "did not accept" in find("", probe.login_node).text
    set_up_login_node(lab, portal)
    assert [find("", each).level for each in (probe.ordinary_user, probe.files, probe.provisioning)] == ["ok"] * 3
    assert "/srv/taught names" in find("", lambda: spaces.check(site.clusters[0])).text
    sites_own = Probe(lab.site().clusters[0])
    assert find("", sites_own.login_node).level == "ok"
    if not more:  # The lab's own authority is trusted for root, and must stay so.
        assert find("", probe.root).level == "ok"
        assert "sign in as root" in find("", sites_own.root).text


def test_where_inits_lines_cannot_exclude_root_they_and_the_doctor_say_so(lab, portal, admins_ssh):
    lab.run(f"echo RevokedKeys /etc/ssh/ssh_host_ed25519_key.pub >>/{SSHD[1]}")
    addresses = ["--url", "https://gpu.example.edu", "--apps-url", "https://*.apps.example.edu"]
    portal.command(*admins_ssh, *addresses)
    assert "may be trusted for root" in set_up_login_node(lab, portal)
    site = loading.load(portal.folder / "config/site/site.toml")
    assert "Exclude root" in find("", Probe(site.clusters[0]).root).fix
    assert "revokedkeys /etc/ssh/ssh_host" in lab.run("/usr/sbin/sshd -T -C user=root")


def test_init_refuses_before_it_connects(portal):
    (portal.folder / "used/keys").mkdir(parents=True)
    for arguments, words in (
        (["used"], "is not empty"),
        ([], "--ssh is needed"),
        (["--ssh", "a@localhost", "--url", "https://a.example.edu;\nb"], "--url is not right"),
    ):
        command = [*portal.program, "init", *arguments]
        done = subprocess.run(command, cwd=portal.folder, input="", capture_output=True, text=True)
        assert (done.returncode, words in done.stderr) == (1, True)


async def echo(scope, receive, send):
    headers = {name.decode(): value.decode() for name, value in scope["headers"]}
    if scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.accept"})
        return await send({"type": "websocket.send", "text": (await receive())["text"] + headers["host"]})
    digest, message = hashlib.sha256(), {"more_body": True}
    while message.get("more_body"):
        digest.update((message := await receive())["body"])
    await send({"type": "http.response.start", "status": 200})
    return await send(
        {"type": "http.response.body", "body": json.dumps(headers | {"body": digest.hexdigest()}).encode()}
    )


def test_the_proxy_passes_what_the_portal_needs_and_logs_no_link(portal, settings, monkeypatch):
    port, root, body = free_port(), portal.folder, os.urandom(30 * 2**20)
    certificate = campus.certificate_for(root / "etc/gpu-portal/tls", HOST, days=5)
    variables = {"PORTAL_HOST": HOST, "PORTAL_APPS_HOST": f"*.{APPS}"} | campus.proxy_variables(port, portal.port)
    settings.BASE_URL, settings.APPS_URL = f"https://{HOST}:{port}", f"https://*.{APPS}:{port}"
    assert "cannot be reached" in find("", services.proxy).text
    campus.start_proxy(portal, root, variables)
    assert "trusted certificate" in find("", services.proxy).fix
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert f"covers doctor.{APPS}" in find("", services.apps_proxy).fix
    assert "status 502" in find("", services.proxy).text
    client, link = campus.client_of(port, certificate), "/accounts/link/unspent/"
    assert client.get(link, headers={"Referer": link}).status_code == 502

    server = uvicorn.Server(
        uvicorn.Config(echo, port=portal.port, lifespan="off", log_config=None, ws="websockets-sansio")
    )
    threading.Thread(target=server.run, daemon=True).start()
    try:
        eventually(lambda: server.started)
        assert find("", services.proxy).text == "Days until its certificate ends: 4."
        plain = f"http://{variables['PORTAL_HTTP_PORT']}"
        assert httpx.get(f"{plain}{link}", trust_env=False).headers["Location"] == f"https://127.0.0.1{link}"
        assert httpx.get(f"{plain}/healthz", trust_env=False).is_success
        for host in (f"{HOST}:{port}", f"abc.{APPS}:{port}"):
            seen = client.post("/", content=body, headers={"Host": host, "X-Forwarded-For": "192.0.2.1"}).json()
            assert (seen["host"], seen["body"]) == (host, hashlib.sha256(body).hexdigest())
            assert (seen["x-forwarded-for"], seen["x-forwarded-proto"]) == ("127.0.0.1", "https")
            tls = {"ssl": ssl.create_default_context(cafile=certificate), "server_hostname": HOST}
            with connect(f"wss://{host}/", sock=socket.create_connection(("127.0.0.1", port)), **tls) as stream:
                stream.send("hello ")
                assert stream.recv() == f"hello {host}"
    finally:
        server.should_exit = True
    portal.stop()
    logged = (root / "access.log").read_text() + portal.log.read_text()
    assert ('"status":"502"' in logged, "unspent" in logged) == (True, False)


def test_the_units_are_sound_and_run_the_compose_files_commands(tmp_path):
    need("systemd-analyze", shutil.which("systemd-analyze"))
    shutil.copytree(ROOT / "deploy/systemd", tmp_path, dirs_exist_ok=True)
    units = {path.stem.removeprefix("gpu-portal-"): path.read_text() for path in tmp_path.glob("*.service")}
    for path in tmp_path.glob("*.service"):
        path.write_text(path.read_text().replace("/opt/gpu-portal/bin", str(Path(sys.executable).parent)))
    done = subprocess.run(["systemd-analyze", "verify", *tmp_path.glob("*.service")], capture_output=True, text=True)
    assert (done.returncode, [line for line in done.stderr.splitlines() if "gpu-portal" in line]) == (0, [])
    compose = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    for name in ("web", "worker", "beat"):
        command = " ".join(compose[name]["command"]).replace(" --host 0.0.0.0", "")
        assert f"ExecStart=/opt/gpu-portal/bin/{command}\n" in units[name]
    assert [name for name, text in units.items() if "/etc/gpu-portal/keys" in text] == ["worker"]
