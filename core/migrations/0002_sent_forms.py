import uuid

import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("core", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="SentForm",
            fields=[
                (
                    "digest",
                    models.CharField(
                        help_text="Of its key, its address and its fields.",
                        max_length=64,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("act", models.UUIDField(default=uuid.uuid4)),
                (
                    "is_resumable",
                    models.BooleanField(default=False, help_text="Its view stores `act` with what it makes."),
                ),
                (
                    "location",
                    models.CharField(
                        blank=True,
                        db_index=True,
                        help_text="Where it led. Empty until its view has ended.",
                        max_length=500,
                    ),
                ),
                (
                    "has_arrived",
                    models.BooleanField(default=False, help_text="The page that it led to has been shown."),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
    ]
