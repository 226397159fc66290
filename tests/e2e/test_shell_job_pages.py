"""A job sent with sbatch, in Chromium and on the command line, on the shipped budget of status calls."""

from playwright.sync_api import expect

from tests.client.laptop import Laptop
from tests.support.running import click, look

SCRIPT = """#!/bin/bash
#SBATCH -t 5
echo started
until [[ -e go ]]; do sleep 0.2; done
python3 -c 'import absent'
"""


def test_it_is_in_my_jobs_with_its_live_log_its_diagnosis_and_a_copy(lab, portal, page, tmp_path):
    portal.env |= portal.write_site(lab.site_text())
    link = portal.last_line("link", "carol", "--create")
    laptop = Laptop(tmp_path / "laptop")
    token = portal.last_line("token", "carol")
    send = "cd $(mktemp -d -p ~) && pwd && cat >job.sh && sbatch --parsable -p cpu -J by-hand -o run-%j.log job.sh"
    folder, number = lab.run(send, "carol", stdin=SCRIPT).split()
    held = lab.sbatch("carol", "--parsable --hold -p cpu")
    portal.serve()
    page.goto(link)
    page.goto(f"{portal.url}/jobs/")
    row = page.locator("tbody tr").filter(has=page.get_by_text(f"#{number}", exact=True))
    expect(row).to_contain_text("from a shell")
    look(page, "my-jobs-with-shell-jobs")
    row.get_by_role("link").click()
    expect(page.locator("#submit-line")).to_contain_text("-o run-%j.log job.sh")
    expect(page.locator("#stdout")).to_contain_text("started")
    lab.run(f"touch {folder}/go", "carol")
    expect(page.locator("#stdout")).to_contain_text("No module named 'absent'")

    laptop("login", portal.url, stdin=f"{token}\n")
    assert laptop.json("cancel", "--all") == {"count": 0}
    assert laptop.json("cancel", "--waiting", "--with-shell") == {"count": 1}
    expect(page.locator("#diagnosis")).to_have_attribute("data-cause", "python-module-missing")
    assert lab.job(held)["JobState"] == "CANCELLED"
    look(page, "shell-job", with_axe=True)
    click(page, "Edit a copy", "link")
    expect(page.get_by_role("main")).to_contain_text("#SBATCH --partition=cpu")
    look(page, "copy-of-a-shell-job")
