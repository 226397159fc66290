"""These forms edit a mark, an assignment's marking, its leaderboard, and a name on that."""

from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from accounts.forms.fields import OneLine, prose
from courses.marks import leaderboards, standings
from courses.models import Assignment, Leaderboard, Marking

MAX_SCORE = 10**9


class MarkForm(forms.Form):
    adjustment = forms.FloatField(
        label=_("Adjustment"),
        required=False,
        help_text=_("These points are added after the late penalty. Use a minus sign to take some off."),
    )
    by_hand = forms.FloatField(
        label=_("Or a mark by hand"), required=False, help_text=_("It takes the place of the grader's score.")
    )
    takes_penalty = forms.BooleanField(label=_("Take any late penalty off the mark by hand"), required=False)
    comment = prose(_("Comment"), required=False, help_text=_("The student reads it once the marks are released."))

    def clean_adjustment(self) -> float:
        return self.cleaned_data["adjustment"] or 0.0

    def clean_comment(self) -> str:
        return str(self.cleaned_data["comment"]).replace("\r\n", "\n")


class MarkingForm(forms.Form):
    counts = forms.ChoiceField(label=_("The hand-in that counts"), choices=Marking.Counts.choices)
    full_score = forms.FloatField(
        label=_("The grader's full score"),
        required=False,
        min_value=0.001,
        max_value=MAX_SCORE,
        help_text=_("This score earns all the points. If it is empty, a point from the grader is a point of the mark."),
    )
    missing_is_zero = forms.BooleanField(
        label=_("Whoever has handed in nothing gets 0, once it is due"), required=False
    )


class LeaderboardForm(forms.Form):
    ranks_by = forms.ChoiceField(label=_("Rank by"), choices=Leaderboard.RanksBy.choices)
    heading = OneLine(
        label=_("What the score is called"), max_length=40, required=False, help_text=_("Such as Accuracy.")
    )
    gpu_type = forms.ChoiceField()
    least_score = forms.FloatField(
        label=_("Least score from the tests"),
        required=False,
        min_value=0,
        max_value=MAX_SCORE,
        help_text=_(
            "A hand-in with less is not ranked. Hidden tests count, so students learn whether they reached it."
        ),
    )
    takes_late = forms.BooleanField(label=_("Rank late hand-ins too"), required=False)

    def __init__(self, task: Assignment, data: Any) -> None:
        board = standings.board_of(task)
        super().__init__(data, initial=vars(board))
        types = sorted({*leaderboards.gpu_types(task), board.gpu_type} - {""})
        self.fields["gpu_type"] = forms.ChoiceField(
            label=_("Compare times on"),
            required=False,
            choices=[("", _("The GPU type that timed most hand-ins")), *((kind, kind) for kind in types)],
        )


class NameForm(forms.Form):
    name = OneLine(label=_("Name on the leaderboard"), max_length=40)
