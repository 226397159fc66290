"""Calls that a worker makes while a page waits, because only workers hold a cluster's keys.

Each is a Celery task with a result, and is listed in `workers.tasks.CALLS`. The question and the answer are signed, so
whoever can write to Redis can neither act as a user nor forge what a cluster said.
"""

import logging
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, cast, get_type_hints

from django.conf import settings
from django.core import signing
from django.utils.translation import gettext as _
from pydantic import ConfigDict, TypeAdapter

from core import dispatch
from core.waiting import release_db_connection
from schedulers.errors import OutcomeUnknown, Refused, SchedulerError, Unavailable

logger = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")
Fault = tuple[str, str | None, bool]  # Its message, its field if it is a refusal, and whether it may have acted.

_JSON = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class WorkerCall(Generic[P, T]):
    """Wraps a function whose arguments are positional and fit JSON. In a worker, or with no broker, it runs at once.

    The first argument is the cluster's name. The second names the person or job whose calls take turns with others'.
    """

    def __init__(self, function: Callable[P, T], wait_seconds: int = 20) -> None:
        self.name = f"ask_{function.__name__.lstrip('_')}"
        self._function, self._wait_seconds = function, wait_seconds
        returned: Any = get_type_hints(function)["return"]
        self._outcomes: TypeAdapter[Any] = TypeAdapter(tuple[returned | None, Fault | None], config=_JSON)

    def __call__(self, *arguments: P.args, **named: P.kwargs) -> T:
        if not settings.BROKER_URL or _is_in_a_task():
            return self._function(*arguments, **named)
        question = signing.dumps(arguments, salt=self.name)
        release_db_connection()
        answer = _result_of(dispatch.Task(self.name, (question,), *map(str, arguments[:2])), self._wait_seconds)
        if not answer:
            raise Unavailable(_("The portal's worker is not answering."))
        value, fault = self._outcomes.validate_json(signing.Signer(salt=question).unsign(answer))
        if fault:
            message, field, may_have_acted = fault
            failure = OutcomeUnknown if may_have_acted else Unavailable
            raise failure(message) if field is None else Refused(message, field=field)
        return cast(T, value)

    def answer(self, question: str) -> str | None:
        """Make the call in a worker, unless the page has stopped waiting."""
        try:
            arguments = signing.loads(question, salt=self.name, max_age=self._wait_seconds)
        except signing.SignatureExpired:
            return None
        outcome: tuple[object, Fault | None]
        try:
            outcome = (cast(Any, self._function)(*arguments), None)
        except SchedulerError as error:
            outcome = (None, (str(error), getattr(error, "field", None), isinstance(error, OutcomeUnknown)))
        return signing.Signer(salt=question).sign(self._outcomes.dump_json(outcome).decode())


def _is_in_a_task() -> bool:
    from core import broker

    return broker.app.current_worker_task is not None


def _result_of(task: dispatch.Task, seconds: int) -> str | None:
    """Return None if the broker or the worker failed, or took too long."""
    from core import broker

    store: Any = broker.app.backend  # Each thread has its own.
    try:
        result = dispatch.send_to_celery(task, with_result=True)
        answer: str | None = result.get(timeout=seconds)
        result.forget()
    except Exception as error:
        logger.warning("Task %s gave no answer: %s", task.name, error)
        return None
    finally:
        store.client.connection_pool.disconnect()  # A request's thread ends with it, and would leave these open.
    return answer
