"""Each error says whether the request can have arrived, which decides whether it may be sent again."""

from collections.abc import Iterator
from contextlib import contextmanager


class SchedulerError(Exception):
    pass


class Unavailable(SchedulerError):
    """Nothing was changed on the cluster. Trying again later is safe."""


class OutcomeUnknown(SchedulerError):
    """The request may have been carried out. Look before trying again."""


class CannotTell(SchedulerError):
    """The cluster answers, but no longer has the records that would settle the question."""


class Refused(SchedulerError):
    """The answer is no, and will be no again. `field` names the part of the request at fault."""

    def __init__(self, message: str, *, field: str = "", detail: str = "") -> None:
        super().__init__(message)
        self.field = field
        self.detail = detail


class Unsupported(Refused):
    """The back end does not declare the capability that the call needs."""

    def __init__(self, message: str = "This cluster cannot do that.") -> None:
        super().__init__(message)


@contextmanager
def safe_to_repeat() -> Iterator[None]:
    """Mark requests that do no harm if they are sent twice, so that a lost answer is merely an outage."""
    try:
        yield
    except OutcomeUnknown as error:
        raise Unavailable(str(error)) from error
