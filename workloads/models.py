from django.db import models
from django.utils import timezone

from accounts.models import User


class Code(models.Model):
    """A zip that a job's YAML names by its digest. It is kept here, since Ray and Kubernetes both drop theirs."""

    owner = models.ForeignKey(User, on_delete=models.CASCADE, related_name="+")
    digest = models.CharField(max_length=40)
    archive = models.BinaryField()
    size = models.PositiveIntegerField()
    used_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["owner", "digest"], name="one_code_per_owner_and_digest")]

    def __str__(self) -> str:
        return self.digest
