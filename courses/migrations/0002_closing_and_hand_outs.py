import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("courses", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="course",
            name="closed_at",
            field=models.DateTimeField(blank=True, help_text="When an admin ended it, whatever its days.", null=True),
        ),
        migrations.AddField(
            model_name="member",
            name="invite_error",
            field=models.TextField(blank=True, help_text="Why the mail server last did not take the invitation."),
        ),
        migrations.CreateModel(
            name="HandOut",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digests", models.JSONField(help_text="Each file's SHA-256, by its path.")),
                (
                    "assignment",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="hand_outs", to="courses.assignment"
                    ),
                ),
                (
                    "member",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="courses.member"
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("assignment", "member"), name="one_hand_out_per_person")
                ],
            },
        ),
    ]
