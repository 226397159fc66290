from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("clusters", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="clusterstate",
            name="accounting_error",
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name="clusterstate",
            name="calls",
            field=models.JSONField(default=dict, help_text="By kind, when the latest status calls were made."),
        ),
    ]
