from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("jobs", "0005_handover")]

    operations = [
        migrations.AddField(
            model_name="job",
            name="default_account",
            field=models.CharField(blank=True, help_text="To charge, as its script names none.", max_length=200),
        ),
    ]
