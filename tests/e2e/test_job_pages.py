"""A sweep with a hidden crash, a paused job and an admin's cancel, in Chromium."""

from playwright.sync_api import expect

from tests.support import eventually
from tests.support.running import click, look, wait_for_state

SWEEP = """#SBATCH -J sweep -a 0-5 -t 10 -D results
seq 9 | xargs -I@ touch model-$SLURM_ARRAY_TASK_ID-@.pt
[[ $SLURM_ARRAY_TASK_ID != 4 ]] || python3 -c 'import absent'
echo finished"""


def test_the_pages_say_what_happened_to_each_job(lab, portal, new_page):
    portal.env |= portal.write_site(lab.site_text().replace("poll_user", "status_calls_per_minute = 120\npoll_user"))
    lab.run("mkdir -p results", "bob")
    lab.run("sacctmgr -i modify user carol set adminlevel=admin")
    try:
        portal.serve()
        api, bob, carol = portal.api("bob"), new_page(), new_page()
        cluster = api.get("clusters").json()["items"][0]["name"]
        sweep, long = (
            api.post("jobs", json={"cluster": cluster, "script": f"#!/bin/bash\n{body}\n"}).json()["id"]
            for body in (SWEEP, "#SBATCH -J long -t 10 -p cpu\nsleep 300")
        )
        bob.goto(portal.last_line("link", "bob"))
        bob.goto(f"{portal.url}/jobs/{sweep}/")
        expect(bob.locator("#explanation")).to_contain_text("1 of 6 printed an error")
        expect(bob.locator("#stdout")).to_contain_text("No module named 'absent'")
        expect(bob.locator("#written-files")).to_contain_text("more")
        look(bob, "sweep-with-a-crash", with_axe=True)

        number = wait_for_state(api, long, "running")["remote_id"]
        lab.run(f"scontrol suspend {number}")
        eventually(lambda: api.get(f"jobs/{long}").json()["is_suspended"])
        carol.goto(portal.last_line("link", "carol", "--create", "--admin"))
        carol.goto(f"{portal.url}/cluster/queue/")
        expect(carol.locator(f"#job-{number}")).to_contain_text("Suspended")
        click(carol, number, "link")
        look(carol, "suspended-job")
        carol.get_by_label("Reason").fill("The node is needed for tomorrow's exam")
        click(carol, "Cancel job")
        expect(carol.get_by_role("main")).to_contain_text(f"Job {number}: ")
    finally:
        lab.run("sacctmgr -i modify user carol set adminlevel=none")
    bob.goto(f"{portal.url}/jobs/{long}/")
    expect(bob.locator("#explanation")).to_contain_text("An admin cancelled it: The node is needed")
    look(bob, "cancelled-by-an-admin", with_axe=True)
    bob.goto(f"{portal.url}/jobs/")
    look(bob, "jobs-with-a-sweep")
