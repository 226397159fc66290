from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _


class DayField(forms.DateField):
    def __init__(self, **options: Any) -> None:
        widget = forms.DateInput({"type": "date"}, format="%Y-%m-%d")
        errors = {"invalid": _("Write the date as year-month-day, such as 2031-04-30.")}
        super().__init__(widget=widget, error_messages=errors, **options)

    def strptime(self, value: str, format: str) -> Any:
        if "/" in format:  # 01/02/2031 is two different days.
            raise ValueError(value)
        return super().strptime(value, format)


class OneLine(forms.CharField):
    def to_python(self, value: Any) -> str:
        return "".join(filter(str.isprintable, " ".join(str(value or "").split())))


def prose(label: Any, *, rows: int = 3, **options: Any) -> forms.CharField:
    return forms.CharField(label=label, max_length=5000, widget=forms.Textarea({"rows": rows}), **options)
