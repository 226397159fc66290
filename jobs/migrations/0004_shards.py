from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0003_stored_times"),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="shards",
            field=models.PositiveIntegerField(default=0, help_text="Slurm's shares of a GPU, which `gpus` leaves out."),
        ),
    ]
