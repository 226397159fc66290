from typing import Self

from django.conf import settings
from django.db import models


class Look(models.Model):
    """There is one row at most. Whatever it leaves empty comes from the site file, or is the portal's own."""

    colour = models.CharField(max_length=7, blank=True, help_text="As #rrggbb.")
    welcome = models.TextField(blank=True)
    policy = models.TextField(blank=True)
    faq = models.JSONField(null=True, help_text="Questions and answers. Null for the site file's.")
    logo = models.BinaryField(default=b"")
    logo_type = models.CharField(max_length=20, blank=True)
    logo_digest = models.CharField(max_length=12, blank=True)

    def __str__(self) -> str:
        return "The look"

    @classmethod
    def current(cls) -> Self:
        return next(iter(cls.objects.defer("logo")), None) or cls(pk=1)

    @property
    def questions(self) -> list[dict[str, str]]:
        return default_questions() if self.faq is None else self.faq


def default_questions() -> list[dict[str, str]]:
    return [{"question": entry.question.strip(), "answer": entry.answer.strip()} for entry in settings.SITE.help.faq]
