"""Calls that a worker makes while a page waits, because only workers hold a cluster's credentials."""

import time
from collections.abc import Callable
from datetime import timedelta
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast, get_type_hints

from django.conf import settings
from django.utils import timezone
from django.utils.translation import gettext as _
from pydantic import ConfigDict, TypeAdapter

from clusters.models import Errand
from core.dispatch import enqueue
from core.waiting import release_db_connection
from schedulers.errors import Refused, SchedulerError, Unavailable

P = ParamSpec("P")
T = TypeVar("T")
Fault = tuple[bool, str, str]  # Whether it is a refusal, its message, and its field.

_JSON = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
_known: dict[str, tuple[Callable[..., Any], TypeAdapter[Any]]] = {}


def by_a_worker(function: Callable[P, T], wait_seconds: int = 20) -> Callable[P, T]:
    """Its arguments are positional and fit JSON. With no broker, it runs here.

    The first is the cluster's name. The second names the person or the job, whose calls take turns with others'.
    """
    returned: Any = get_type_hints(function)["return"]
    outcomes: TypeAdapter[Any] = TypeAdapter(tuple[returned | None, Fault | None], config=_JSON)
    _known[function.__name__] = (function, outcomes)

    @wraps(function)
    def ask(*arguments: P.args, **named: P.kwargs) -> T:
        if not settings.BROKER_URL:
            return function(*arguments, **named)
        errand = Errand.objects.create(name=function.__name__, arguments=arguments)
        value, fault = outcomes.validate_json(_wait_for(errand, wait_seconds))
        if fault:
            is_refusal, message, field = fault
            raise Refused(message, field=field) if is_refusal else Unavailable(message)
        return cast(T, value)

    return ask


def answer(_cluster: str, _person: str, errand_id: str) -> None:
    """Run by a worker."""
    for errand in (each for each in Errand.objects.filter(pk=errand_id) if not each.outcome):
        function, outcomes = _known[errand.name]
        outcome: tuple[object, Fault | None]
        try:
            outcome = (function(*errand.arguments), None)
        except SchedulerError as error:
            outcome = (None, (isinstance(error, Refused), str(error), getattr(error, "field", "")))
        Errand.objects.filter(pk=errand.pk).update(outcome=outcomes.dump_json(outcome).decode())


def drop_abandoned() -> None:
    """Those of a web process that ended while it waited."""
    Errand.objects.filter(created_at__lt=timezone.now() - timedelta(minutes=5)).delete()


def _wait_for(errand: Errand, seconds: int) -> str:
    try:
        enqueue("run_errand", *errand.arguments[:2], errand.pk)
        deadline, pause = time.monotonic() + seconds, 0.025
        while not errand.outcome and time.monotonic() < deadline:
            release_db_connection()
            time.sleep(pause := min(pause * 1.25, 1))
            errand.outcome = next((each.outcome for each in Errand.objects.filter(pk=errand.pk)), "")
    finally:
        errand.delete()
        release_db_connection()
    if not errand.outcome:
        raise Unavailable(_("The portal's worker is not answering."))
    return errand.outcome
