"""Read Gradescope's results.json. Student code may have written it, so nothing in it is trusted to be well formed."""

import re
from typing import Annotated, Any, Literal

from django.utils.translation import gettext as _
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from courses.grading.node.main import MAX_RESULTS_BYTES

MAX_TESTS = 2000
_VISIBILITIES = ("visible", "after_due_date", "after_published", "hidden")
# This matches each escape. A surrogate pair is matched whole, so that only a lone half is taken for unstorable.
_ESCAPE = re.compile(r"\\(?:ud[89ab]..\\ud[c-f]..|(u0000|ud[89a-f]..)|.)", re.IGNORECASE)

Text = Annotated[str, BeforeValidator(lambda value: "" if value is None else str(value))]
Points = Annotated[float, Field(allow_inf_nan=False, ge=-1e9, le=1e9)]
# A misspelt visibility hides, since that can be put right and a leak cannot.
Visibility = Annotated[
    Literal["visible", "after_due_date", "after_published", "hidden"] | None,
    BeforeValidator(lambda value: value if value is None or value in _VISIBILITIES else "hidden"),
]


class Unreadable(Exception):
    pass


class Test(BaseModel):
    name: Text = ""
    number: Text = ""
    score: Points | None = None
    max_score: Points | None = None
    status: Text = ""
    output: Text = ""
    output_format: Text = ""
    visibility: Visibility = None
    tags: Any = None
    extra_data: Any = None

    @property
    def has_passed(self) -> bool | None:
        if self.status in ("passed", "failed"):
            return self.status == "passed"
        return None if self.score is None or self.max_score is None else self.score >= self.max_score


class Claim(BaseModel):
    """This is an entry of `leaderboard`. It is shown with the result, and never ranked."""

    name: Text = ""
    value: Text = ""


def _none_as_empty(value: object) -> object:
    return [] if value is None else value


class Results(BaseModel):
    score: Points | None = None
    output: Text = ""
    output_format: Text = ""
    test_output_format: Text = ""
    visibility: Visibility = None
    stdout_visibility: Visibility = None
    tests: Annotated[list[Test], Field(max_length=MAX_TESTS), BeforeValidator(_none_as_empty)] = []
    leaderboard: Annotated[list[Claim], Field(max_length=50), BeforeValidator(_none_as_empty)] = []
    extra_data: Any = None

    @property
    def total(self) -> float | None:
        scores = [test.score for test in self.tests if test.score is not None]
        return round(sum(scores), 9) if self.score is None and scores else self.score


def read(text: str) -> Results:
    """Return results that have a score, or raise Unreadable. Its message may name a hidden test's place."""
    if len(text.encode(errors="replace")) > MAX_RESULTS_BYTES:
        raise Unreadable(_("results.json is larger than 1 MB."))
    try:
        results = Results.model_validate_json(_ESCAPE.sub(lambda found: "?" if found[1] else found[0], text))
    except ValidationError as error:
        first = error.errors()[0]
        raise Unreadable(f"results.json: {'.'.join(map(str, first['loc']))} {first['msg']}") from None
    if results.total is None:
        raise Unreadable(_("results.json has no score, neither at its top nor in a test."))
    return results
