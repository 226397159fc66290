from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from jobs import amounts
from jobs.fields import LineField
from schedulers.types import Action


class ActionForm(forms.Form):
    action = forms.TypedChoiceField(coerce=Action, widget=forms.HiddenInput)
    reason = LineField(label=_("Reason"), max_length=200, required=True)
    time = LineField(label=_("Time to add"), max_length=60, placeholder="2h")

    def __init__(self, data: Any, actions: list[Action], *, needs_reason: bool = True) -> None:
        super().__init__(data)
        self.fields["action"].choices = [(action, action) for action in actions]  # type: ignore[attr-defined]
        self.fields["reason"].required = needs_reason

    def clean_time(self) -> int:
        if self.cleaned_data.get("action") is not Action.EXTEND:
            return 0
        if not self.cleaned_data["time"]:
            raise ValidationError(_("Say how much time to add, such as 2h."))
        return amounts.parse_time(self.cleaned_data["time"])


class AnnouncementForm(forms.Form):
    text = LineField(label=_("Announcement"), required=True)
    days = forms.IntegerField(label=_("Days to show it"), min_value=1, max_value=365, initial=7)
