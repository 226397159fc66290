"""The cluster's pages, in Chromium."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support import eventually, need
from tests.support.running import click, look, menu

# The tests' torch and the Python that it was made for, linked or copied into the lab as something to activate.
BRING_TORCH = """
    set -e; venv=$1 to=$2; mkdir -p "$to"/{bin,lib}
    base=$("$venv/bin/python" -c 'import sys; print(sys.base_prefix)') version=$(basename "$venv"/lib/python*)
    mkdir "$to/lib/$version"; cp -L "$venv/bin/python" "$to/bin/python3"
    tar -C "$base/lib/$version" -c --exclude={site-packages,test,'*.opt-?.pyc','config-*'} . |
        tar -C "$to/lib/$version" -x
    find "$base/lib" -maxdepth 1 -name "lib$version.so*" -exec cp -a {} "$to/lib" ';'
    cp -al "$venv/lib/$version/site-packages" "$to/packages" || cp -aT "$venv/lib/$version/site-packages" "$to/packages"
    echo 'export PYTHONHOME=/opt/torch PYTHONPATH=/opt/torch/packages LD_LIBRARY_PATH=/opt/torch/lib
        PATH=/opt/torch/bin:$PATH' >"$to/bin/activate"
"""


@pytest.fixture
def torch_in_lab(lab):
    venv = os.environ.get("TEST_TORCH_VENV", "")
    need("a venv with torch, named by TEST_TORCH_VENV", venv and Path(venv).is_dir())
    if not (lab.root / "opt/torch/bin/activate").exists():
        subprocess.run(["bash", "-c", BRING_TORCH, "-", venv, lab.root / "opt/torch"], check=True, umask=0o022)
    return "/opt/torch"


def test_an_admin_watches_the_cluster_and_runs_a_benchmark(lab, portal, page, torch_in_lab):
    portal.env |= portal.write_site(lab.site_text().replace("poll_user", "status_calls_per_minute = 120\npoll_user"))
    for options in ("-G 3 -J resnet", "-p gpu-gen -G rtx6000:1 -J heat", "-p a100 -G 2 -a 1-30 -J sweep", *["-H"] * 24):
        lab.run(f"sbatch -o /dev/null {options} --wrap 'sleep 300'", "bob")
    lab.run("scontrol update NodeName=cpu-1 State=drain Reason='Replacing a disk'")
    try:
        portal.serve()
        page.goto(portal.last_line("link", "alice", "--create", "--admin"))
        menu(page, "Cluster")
        expect(page.locator("#node-cpu-1")).to_contain_text("Replacing a disk")
        expect(page.locator("#node-gpu-1-vm .part.busy")).to_have_count(3)
        look(page, "nodes")
    finally:
        lab.run("scontrol update NodeName=cpu-1 State=resume")

    click(page, "Queue", "link")
    expect(page.get_by_text("28 tasks")).to_be_visible()
    look(page, "queue")
    click(page, "Job", "link")
    link = page.locator("tbody a").nth(20)
    link.focus()
    focused, scrolled = link.text_content(), page.evaluate("() => scrollY")
    lab.run("scancel -n heat")
    expect(page.get_by_role("cell", name="heat")).to_have_count(0)
    assert page.evaluate("() => document.activeElement.textContent") == focused
    assert ("sort=job" in page.url, scrolled > 0, abs(page.evaluate("() => scrollY") - scrolled) < 60) == (
        True,
        True,
        True,
    )
    page.locator("tbody a").first.click()
    look(page, "queue-job")

    menu(page, "Cluster")
    click(page, "Benchmarks", "link")
    page.get_by_label("Conda name or venv path").fill(torch_in_lab)
    click(page, "Run benchmark")
    expect(page.locator("#comparison")).to_contain_text("CPU only, on 24 GB slice nodes", timeout=150_000)
    canvas = page.get_by_role("img", name="By GPU type")
    [[label, value]] = json.loads(canvas.get_attribute("data-chart"))["series"]["Matrix multiply, FP32"]
    assert (label.startswith("CPU only"), 0 < value < 10) == (True, True)
    eventually(lambda: canvas.evaluate("canvas => Chart.getChart(canvas)?.data.datasets[0].data[0].x") == value)
    look(page, "benchmarks")
    page.locator("[id^=run-]").click()
    expect(page.get_by_text("Correct", exact=True)).to_have_count(7)
    expect(page.get_by_text("these are the figures of a CPU")).to_be_visible()
    look(page, "benchmark-run")
    for tab, name in (("Use and waiting", "trends"), ("Limits", "limits"), ("Idle GPUs", "idle")):
        click(page, tab, "link")
        look(page, name)

    menu(page, "New job")
    page.get_by_label("Command").fill("python3 -c 'import time; x = b\"x\" * 2**28; time.sleep(60)'")
    click(page, "Submit job")
    expect(page.get_by_role("img", name="RAM")).to_be_visible()
    look(page, "job-use")
