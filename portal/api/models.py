from django.db import models

from accounts.models import User
from jobs.webhooks.models import Delivery, Webhook

__all__ = ["CallCount", "Delivery", "Webhook"]  # The tables of webhooks have this app's label too.


class CallCount(models.Model):
    """A row counts a person's calls in the present minute, over all of their tokens."""

    user = models.OneToOneField(User, primary_key=True, on_delete=models.CASCADE, related_name="+")
    minute = models.BigIntegerField(help_text="Since 1970.")
    calls = models.PositiveIntegerField()

    def __str__(self) -> str:
        return f"{self.calls} calls"
