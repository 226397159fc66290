"""This section of the site file says as whom hand-ins are graded, and what of a node a grader sees."""

from typing import Annotated

from pydantic import Field, StringConstraints

from clusters.site.types import Section


class Grading(Section):
    user: str = Field("", pattern=r"^([A-Za-z_][A-Za-z0-9_.-]{0,63})?$")
    paths: list[Annotated[str, StringConstraints(pattern=r"^(/[^/\x00]+)+$")]] = []
