import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0007_kind_and_purpose"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="ShellCursor",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("cluster", models.CharField(max_length=64)),
                ("login", models.CharField(max_length=64)),
                (
                    "run_number",
                    models.BigIntegerField(default=0, help_text="That of the last past run that has been taken in."),
                ),
            ],
        ),
        migrations.AddField(
            model_name="job",
            name="from_shell",
            field=models.BooleanField(default=False, help_text="It was sent without the portal, which only shows it."),
        ),
        migrations.AddField(
            model_name="job",
            name="is_examined",
            field=models.BooleanField(default=False, help_text="It is from a shell, and was opened after its end."),
        ),
        migrations.AddField(
            model_name="job",
            name="origin",
            field=models.JSONField(help_text="What Slurm says of how it was sent. Null until it is opened.", null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="queue_digest",
            field=models.CharField(blank=True, help_text="Set while one from a shell is in the queue.", max_length=32),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["cluster", "remote_id"], name="jobs_by_remote_id"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("queue_digest", ""), _negated=True),
                fields=["cluster"],
                name="shell_jobs_in_the_queue",
            ),
        ),
        migrations.AddField(
            model_name="shellcursor",
            name="owner",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="+", to=settings.AUTH_USER_MODEL
            ),
        ),
        migrations.AddConstraint(
            model_name="shellcursor",
            constraint=models.UniqueConstraint(fields=("cluster", "login"), name="one_shell_cursor_per_login"),
        ),
    ]
