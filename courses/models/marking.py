"""These models store how an assignment is marked, what staff have given by hand, and its leaderboard."""

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from accounts.models import User
from courses.models.handing_in import Team
from courses.models.teaching import Assignment


class Marking(models.Model):
    """An assignment that has no row here is marked by the defaults, and its marks are not released."""

    class Counts(models.TextChoices):
        LATEST = "latest", _("The latest")
        BEST = "best", _("The best, once all have a score")
        BEST_GRADED = "best_graded", _("The best, leaving out those whose grading failed")

    assignment = models.OneToOneField(Assignment, on_delete=models.CASCADE, primary_key=True, related_name="marking")
    counts = models.CharField(max_length=16, choices=Counts, default=Counts.LATEST)
    full_score = models.FloatField(null=True, help_text="The grader's score that earns all the points.")
    missing_is_zero = models.BooleanField(default=False)
    released_at = models.DateTimeField(null=True)
    is_announced = models.BooleanField(default=False, help_text="The students have been told of a release.")

    def __str__(self) -> str:
        return f"Marking of {self.assignment}"


class Mark(models.Model):
    """This is only the staff's part of a mark. `courses.marks.sheet` works out the whole each time it is read."""

    assignment = models.ForeignKey(Assignment, on_delete=models.CASCADE, related_name="marks")
    student = models.ForeignKey(User, on_delete=models.PROTECT, related_name="+")
    adjustment = models.FloatField(default=0)
    by_hand = models.FloatField(null=True)
    takes_penalty = models.BooleanField(default=True, help_text="The late penalty comes off the mark by hand.")
    comment = models.TextField(blank=True)
    covers_until = models.DateTimeField(null=True, help_text="The time of the newest hand-in when it was given.")
    marker = models.ForeignKey(User, null=True, on_delete=models.PROTECT, related_name="+")
    changed_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["assignment", "student"], name="one_mark_per_student")]

    def __str__(self) -> str:
        return f"Mark of {self.student} for {self.assignment}"


class Leaderboard(models.Model):
    class RanksBy(models.TextChoices):
        NOTHING = "nothing", _("Nothing: there is no leaderboard")
        HIGHEST = "highest", _("A score, where higher is better")
        LOWEST = "lowest", _("A score, where lower is better")
        TIME = "time", _("The time that it took")

    assignment = models.OneToOneField(
        Assignment, on_delete=models.CASCADE, primary_key=True, related_name="leaderboard"
    )
    ranks_by = models.CharField(max_length=16, choices=RanksBy, default=RanksBy.NOTHING)
    heading = models.CharField(max_length=40, blank=True, help_text="What the figure is called, such as Accuracy.")
    gpu_type = models.CharField(max_length=64, blank=True, help_text="Empty for the one that timed most hand-ins.")
    least_score = models.FloatField(null=True, help_text="A hand-in with less from the grader is not ranked.")
    takes_late = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"Leaderboard of {self.assignment}"

    @property
    def is_on(self) -> bool:
        return self.ranks_by != self.RanksBy.NOTHING

    @property
    def is_timed(self) -> bool:
        return self.ranks_by == self.RanksBy.TIME


class Entrant(models.Model):
    """An entrant has agreed to be on a leaderboard under a name, alone or as one of a team."""

    assignment = models.ForeignKey(Assignment, on_delete=models.CASCADE, related_name="entrants")
    student = models.ForeignKey(User, on_delete=models.PROTECT, related_name="+")
    team = models.ForeignKey(Team, null=True, on_delete=models.CASCADE, related_name="+")
    name = models.CharField(max_length=40)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["assignment", "student"], name="one_entrant_per_student")]

    def __str__(self) -> str:
        return self.name
