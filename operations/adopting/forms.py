"""An admin fills in these forms to adopt a cluster, and to hand an account over."""

from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from accounts.forms.fields import OneLine
from accounts.models import User
from courses import roster
from courses.forms.course import TermsForm
from courses.models import Course
from operations.adopting import lists


class ListForm(forms.Form):
    file = forms.FileField(
        label=_("A list of people and projects, if you have one"),
        required=False,
        help_text=_(
            "A ColdFront export, or a table with a column headed Username. It takes the place of the last list."
        ),
    )

    def clean_file(self) -> lists.Listing | None:
        upload = self.cleaned_data["file"]
        try:
            return lists.read(upload.read(roster.MAX_BYTES + 1)) if upload else None
        except roster.Unreadable as error:
            raise ValidationError(str(error)) from None


class HandoverForm(TermsForm):
    title = OneLine(label=_("Title"), max_length=100)

    def __init__(self, members: list[User], data: Any, initial: dict[str, Any]) -> None:
        super().__init__(Course.Kind.PROJECT, data, initial)
        del self.fields["starts_on"]
        people = {user.cluster_username: user for user in members}
        self.fields["lead"] = forms.TypedChoiceField(
            label=_("Lead"),
            choices=[(name, f"{user} ({name})") for name, user in sorted(people.items())],
            coerce=people.get,
            help_text=_("A member who has signed in."),
        )
        self.order_fields(["title", "lead"])

    def clean_ends_on(self) -> Any:
        self.cleaned_data["starts_on"] = timezone.localdate()
        try:
            return super().clean_ends_on()
        finally:
            del self.cleaned_data["starts_on"]
