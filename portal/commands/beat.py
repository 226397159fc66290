from argparse import Namespace

from portal.commands.worker import start_with_broker


def run(arguments: Namespace) -> None:
    start_with_broker()
    from workers.celery import run_schedule

    run_schedule()
