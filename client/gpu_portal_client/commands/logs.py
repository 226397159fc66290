from argparse import Namespace

from gpu_portal_client import following, output
from gpu_portal_client.connection import Portal


def run(arguments: Namespace) -> None:
    portal = Portal()
    job = following.find(portal, arguments.job)
    logs = following.Logs(portal, job, arguments.task)
    if arguments.follow:
        following.report_outcome(following.watch(portal, job, logs), as_json=False)
    elif not logs.copy():
        output.say(f"It has no output. {job['message']}")
