from typing import Any

from django.db import migrations


def close_moot_top_ups(apps: Any, _editor: Any) -> None:
    """Those who were dropped, or have joined the staff, have no budget to top up."""
    of_members = apps.get_model("courses", "TopUp").objects.filter(member__isnull=False)
    of_members.exclude(member__state="active", member__role="student").delete()


class Migration(migrations.Migration):
    dependencies = [("courses", "0002_closing_and_hand_outs")]

    operations = [migrations.RunPython(close_moot_top_ups, migrations.RunPython.noop)]
