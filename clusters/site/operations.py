"""This section of the site file is about running the portal. docs/operating.md describes each key."""

from typing import Annotated

from pydantic import AfterValidator, Field

from clusters.site.types import Section

MIN_HISTORY_DAYS = 120  # The poller imports this much, and would count a deleted run a second time.


def _outlasts_the_import(days: int) -> int:
    if 0 < days < MIN_HISTORY_DAYS:
        raise ValueError(f"give {MIN_HISTORY_DAYS} days or more, or 0 to keep it for good")
    return days


Days = Annotated[int, Field(ge=0, le=36_500)]


class Retention(Section):
    """Each key says for how many days something is kept, and 0 keeps it for good."""

    jobs_days: Days = 730
    history_days: Annotated[Days, AfterValidator(_outlasts_the_import)] = 730
    logs_days: Days = 90
    notices_days: Days = 180
    reports_days: Days = 730
    audit_days: Days = 0
