"""scripts/test -s tests/speed/bench_files.py

Large files through a real portal process and the lab's sshd, and the time to start. It prints its figures.
"""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import httpx

from tests.support import ROOT
from tests.support.running import wait_for_state
from workspace.files.uploading import PIECE_BYTES


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def peak_mb(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) // 1024


def test_two_gigabytes_up_and_down_and_a_log_of_one(lab, portal):
    portal.env |= portal.write_site(lab.site_text())
    server, size, piece = portal.serve(), 2 * 2**30, os.urandom(PIECE_BYTES)
    browser = httpx.Client(base_url=portal.url, trust_env=False, timeout=60)
    browser.get(portal.last_line("link", "alice", "--create"))
    browser.get("/files/")
    before, headers = peak_mb(server), {"X-CSRFToken": browser.cookies["csrftoken"]}

    def upload():
        for offset in range(0, size, PIECE_BYTES):
            query = {"name": "big/file", "token": "a" * 32, "size": size, "offset": offset}
            browser.post("/files/upload/", params=query, content=piece, headers=headers).raise_for_status()

    def download():
        with browser.stream("GET", "/files/download/?path=big") as response:
            assert sum(map(len, response.iter_raw())) > size

    up, down, after = timed(upload), timed(download), peak_mb(server)
    assert lab.run("stat -c %s big/file; rm -r big", "alice") == str(size)

    api = portal.api("alice")
    script = "#!/bin/bash\n#SBATCH -o huge.log\nyes 'epoch 1 loss 0.5' | head -c 1G; echo; echo 'KeyError: 1'; exit 1\n"
    job = api.post("jobs", json={"cluster": "lab", "script": script}).json()["id"]
    wait_for_state(api, job, "failed", 120)
    tail = timed(lambda: browser.get(f"/jobs/{job}/log/stdout/").text.index("KeyError"))
    command = [sys.executable, "-m", "portal", "diagnose", lab.root / "home/alice/huge.log"]
    diagnose = timed(lambda: subprocess.check_output(command).index(b"python-error"))
    lab.run("rm huge.log", "alice")
    print(f"""
        2 GB: up in {up:.0f} s, down as a zip in {down:.0f} s
        the portal's peak memory: {before} MB before, {after} MB after
        1 GB log: its tail in {tail:.2f} s; gpu-portal diagnose in {diagnose:.2f} s""")
    assert (after - before < 150, diagnose < 15) == (True, True)


def test_starting_cold_and_warm(portal, tmp_path):
    subprocess.run(["git", "clone", "-q", ROOT, tmp_path / "clone"], check=True)
    portal.env["PIP_NO_CACHE_DIR"] = "1"
    spans = []
    for _start in ("cold", "warm"):
        spans.append(timed(lambda: portal.serve(command=[tmp_path / "clone/scripts/start"])))
        portal.stop()
    print(f"\n        scripts/start: {spans[0]:.0f} s cold, {spans[1]:.1f} s warm")
    assert (spans[0] < 60, spans[1] < 5) == (True, True)
