from django.db import models


class Space(models.Model):
    cluster = models.CharField(max_length=64)
    name = models.CharField(max_length=100, help_text="Of its folder.")
    title = models.CharField(max_length=200)
    path = models.TextField(blank=True, help_text="Empty until the folder exists.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="one_space_per_folder")]

    def __str__(self) -> str:
        return self.title

    @property
    def materials(self) -> str:
        """Return the part that staff fill, and that the others can only read."""
        return f"{self.path}/materials" if self.path else ""
