from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0004_shards"),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="cancel_error",
            field=models.TextField(blank=True, help_text="Why the latest try to cancel it failed."),
        ),
        migrations.AddField(
            model_name="job",
            name="handed_over_at",
            field=models.DateTimeField(help_text="When its sending could no longer be called off.", null=True),
        ),
    ]
