from argparse import Namespace

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from portal.commands import start_django


def start_with_broker() -> None:
    start_django()
    if not settings.BROKER_URL:
        raise ImproperlyConfigured("Set PORTAL_BROKER_URL to a Redis URL. Without one, `serve` does the work itself.")


def run(arguments: Namespace) -> None:
    start_with_broker()
    from workers.celery import run_worker

    run_worker(threads=arguments.threads, beat=not arguments.no_beat)
