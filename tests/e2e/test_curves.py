"""A sweep's curves grow on its page, and a poor run is stopped there, in Chromium."""

import json

from playwright.sync_api import expect

from tests.support.running import click, look, menu

SWEEP = """#!/bin/bash
#SBATCH -J rates -a 0-2 -t 10 --mem=100M
_values=(0.3 0.1 0.01); export lr=${_values[SLURM_ARRAY_TASK_ID / 1 % 3]}
seq 40 | awk -v r=$lr '{x=exp(-r*$1/2); printf "epoch %d loss %f val_loss %f val_acc %f\\n", $1, x, x+.1, 1-x}'
[[ $lr != 0.01 ]] || { until [[ -e go ]]; do sleep 0.2; done; echo epoch 41 loss nan; sleep 200; }
"""


def test_a_sweep_is_followed_and_judged_on_its_page(portal, page):
    portal.serve()
    api = portal.api("ada")
    job = api.post("jobs", json={"cluster": "trial", "script": SWEEP}).json()["id"]
    page.goto(portal.last_line("link", "ada"))
    page.goto(f"{portal.url}/jobs/{job}/?task=2")
    expect(page.locator("#best")).to_contain_text("Best so far: lr = 0.3")
    expect(page.locator("#curves canvas")).to_have_count(2)
    (portal.folder / "data/trial/home/ada/go").touch()
    expect(page.locator("#curves")).to_contain_text("loss is NaN")
    assert json.loads(page.locator("#curves canvas").first.get_attribute("data-chart"))["series"]["loss"][-1] == [
        41,
        None,
    ]
    look(page, "sweep-with-curves", with_axe=True)
    labels = "canvas => Chart.getChart(canvas).scales.x.ticks.map((tick) => tick.label)"
    assert page.locator("#curves canvas").first.evaluate(labels) == ["10", "20", "30", "40"]
    page.set_viewport_size({"width": 360, "height": 900})
    stop = page.get_by_role("button", name="Stop Run 2").bounding_box()
    assert stop["x"] + stop["width"] <= 360
    click(page, "Lower is better", "link")
    expect(page.locator("#best")).to_contain_text("lr = 0.1")
    click(page, "lr", "link")
    expect(page.locator(".runs tbody tr").first).to_contain_text("Run 2")
    menu(page, "My jobs")
    page.go_back()
    expect(page.locator(".runs tbody tr").first).to_contain_text("Run 2")
    expect(page.locator("#best")).to_contain_text("lr = 0.1")
    click(page, "Higher is better", "link")
    expect(page.locator("#best")).to_contain_text("Best so far: lr = 0.3")
    click(page, "Stop Run 2")
    expect(page.locator("#best")).to_contain_text("Best: lr = 0.3")
    menu(page, "My jobs")
    page.get_by_role("checkbox").check()
    click(page, "Compare the ticked jobs")
    click(page, "lr", "link")
    expect(page.locator(".runs tbody tr").first).to_contain_text("Cancelled")
    look(page, "compared-jobs", with_axe=True)
