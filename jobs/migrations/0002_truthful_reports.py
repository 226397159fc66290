import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="cancel_note",
            field=models.TextField(blank=True, help_text="Why it was cancelled, if that was not its owner's wish."),
        ),
        migrations.AddField(
            model_name="job",
            name="clock_stopped_at",
            field=models.DateTimeField(help_text="Set if that task stopped before the job's end.", null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="earlier_runs",
            field=models.JSONField(default=dict, help_text="Seconds used before each requeue, by submit time."),
        ),
        migrations.AddField(
            model_name="job",
            name="earlier_seconds",
            field=models.FloatField(default=0, help_text="The sum of those runs that are over."),
        ),
        migrations.AddField(
            model_name="job",
            name="gpu_fraction",
            field=models.FloatField(default=1, help_text="The part of each of those GPUs that it holds."),
        ),
        migrations.AddField(
            model_name="job",
            name="cancel_if_waiting",
            field=models.BooleanField(default=False, help_text="The wish to cancel lapses if it has started."),
        ),
        migrations.AddField(
            model_name="job",
            name="is_suspended",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="job",
            name="needs_checks",
            field=models.BooleanField(default=False, help_text="The login node must be looked at before it is sent."),
        ),
        migrations.AddField(
            model_name="job",
            name="task_diagnoses",
            field=models.JSONField(default=dict, help_text="The same by index, for an array's faulty tasks."),
        ),
        migrations.AddField(
            model_name="job",
            name="template",
            field=models.CharField(blank=True, help_text="For a retry, the template whose locks hold.", max_length=64),
        ),
        migrations.AddField(
            model_name="job",
            name="uncounted_seconds",
            field=models.FloatField(default=0, help_text="Since started_at: paused, or before that task began."),
        ),
        migrations.AddField(
            model_name="jobevent",
            name="actor",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to=settings.AUTH_USER_MODEL
            ),
        ),
        migrations.AddField(
            model_name="jobevent",
            name="reason",
            field=models.TextField(blank=True),
        ),
    ]
