from argparse import Namespace
from datetime import datetime

from gpu_portal_client import following, output
from gpu_portal_client.connection import Json, Portal


def run(arguments: Namespace) -> None:
    portal = Portal()
    if arguments.job:
        jobs = [following.find(portal, arguments.job)]
    else:
        jobs = portal.items("jobs", most=arguments.limit, cluster=arguments.cluster, live=arguments.live or None)
    if arguments.json:
        output.print_json(jobs[0] if arguments.job else jobs)
    elif not jobs:
        output.say("You have no such jobs. Start one with: gpu-portal run --gpus 1 -- python train.py")
    else:
        output.print_table(("ID", "NAME", "STATE", "CLUSTER", "NUMBER", "GPUS", "SUBMITTED", "EXIT"), map(_row, jobs))
        if arguments.job:
            for line in filter(None, (jobs[0]["message"], (jobs[0]["diagnosis"] or {}).get("advice"))):
                print(output.plain(line))


def _row(job: Json) -> list[object]:
    submitted = datetime.fromisoformat(job["created_at"]).astimezone().strftime("%Y-%m-%d %H:%M")
    state, code = "refused" if job["refused"] else job["state"], "" if job["exit_code"] is None else job["exit_code"]
    gpus = sum(job["gpus"].values())
    return [following.short(job), job["name"][:40], state, job["cluster"], job["remote_id"], gpus, submitted, code]
