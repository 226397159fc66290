"""This module says whether the trial holds samples. Every page then says so."""

from django.conf import settings

from accounts.models import User

STUDENT, INSTRUCTOR, ADMIN = "sample-ada", "sample-iris", "sample-omar"


def has_samples() -> bool:
    return settings.SITE.is_trial and User.objects.filter(username=ADMIN).exists()
