from django.db import models
from django.utils import timezone


class Backup(models.Model):
    """A row records that a backup was made, for the health page and the metrics."""

    made_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"Backup of {self.made_at}"
