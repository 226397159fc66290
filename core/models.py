from django.db import models


class Lease(models.Model):
    """A process's claim on a piece of work. See `core.leases`."""

    name = models.CharField(max_length=200, primary_key=True)
    token = models.UUIDField()
    renewed_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.name
