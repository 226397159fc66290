from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("jobs", "0008_jobs_from_a_shell")]

    operations = [
        migrations.AddField(
            model_name="job",
            name="total_minutes",
            field=models.PositiveIntegerField(help_text="Set if it keeps going: the most for all its legs.", null=True),
        ),
    ]
