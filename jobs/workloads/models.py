from django.db import models
from django.utils import timezone

from accounts.models import User
from jobs.models import Job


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


class LogCopy(models.Model):
    """The portal's copy of a job's log, which outlives the one on Ray or Kubernetes. Its bytes are in `blocks`."""

    job = models.OneToOneField(Job, on_delete=models.CASCADE, primary_key=True, related_name="log_copy")
    size = models.PositiveBigIntegerField(default=0, help_text="Of the whole log, with any middle that is left out.")
    place = models.JSONField(default=dict, help_text="How far the back end has read, in its own terms.")
    is_complete = models.BooleanField(default=False, help_text="It was read to its end after the job had ended.")
    is_dropped = models.BooleanField(default=False, help_text="Its blocks were deleted, for their age or for room.")
    tried_at = models.DateTimeField(null=True)
    seconds = models.FloatField(default=0, help_text="How long the latest try took.")
    failures = models.PositiveSmallIntegerField(default=0, help_text="Tries in a row that failed.")

    class Meta:
        indexes = [models.Index(fields=["is_dropped", "tried_at"])]

    def __str__(self) -> str:
        return f"Log of {self.pk}"


class LogBlock(models.Model):
    copy = models.ForeignKey(LogCopy, on_delete=models.CASCADE, related_name="blocks", db_index=False)
    start = models.PositiveBigIntegerField()
    data = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["copy", "start"], name="one_block_per_copy_and_start")]

    def __str__(self) -> str:
        return f"{self.copy_id} from {self.start}"
