from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [
        ("courses", "0003_close_moot_top_ups"),
    ]

    operations = [
        migrations.RemoveField(
            model_name="member",
            name="dipped_at",
        ),
    ]
