"""These commands do a campus's background work."""

from argparse import Namespace

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from workers.celery import run_schedule, run_worker


def worker(arguments: Namespace) -> None:
    _require_broker()
    run_worker(threads=arguments.threads, beat=not arguments.no_beat)


def beat(arguments: Namespace) -> None:
    _require_broker()
    run_schedule()


def _require_broker() -> None:
    if not settings.BROKER_URL:
        raise ImproperlyConfigured("Set PORTAL_BROKER_URL to a Redis URL. Without one, `serve` does the work itself.")
