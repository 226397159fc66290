from argparse import Namespace

from gpu_portal_client import following, output
from gpu_portal_client.connection import Json, Portal
from gpu_portal_client.errors import Failure


def run(arguments: Namespace) -> None:
    if bool(arguments.job) + arguments.all + arguments.waiting != 1:
        raise Failure("Name the jobs, or give one of --all and --waiting.")
    portal, count = Portal(), 0
    if not arguments.job:
        body: Json = {"which": "all" if arguments.all else "waiting"}
        if arguments.with_shell:  # An older portal refuses the key.
            body["with_shell"] = True
        count = portal.post("jobs/cancel", body)["count"]
    for job in [following.find(portal, text) for text in arguments.job]:
        if job["state"] in following.LIVE:
            portal.post(f"jobs/{job['id']}/cancel")
            count += 1
        else:
            output.say(f"Job {following.short(job)} had already ended.")
    if arguments.json:
        output.print_json({"count": count})
    else:
        print(f"Cancelling {count} job{'s' * (count != 1)}.")
