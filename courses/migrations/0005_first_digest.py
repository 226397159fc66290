from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("courses", "0004_remove_dipped_at")]

    operations = [
        migrations.AddField(
            model_name="starterfile",
            name="first_digest",
            field=models.CharField(blank=True, help_text="Of its first version, if it has had several.", max_length=64),
        ),
    ]
