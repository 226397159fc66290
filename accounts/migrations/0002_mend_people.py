"""Mends rows that release 0.1.0 could store and that later rules forbid. No person is deleted."""

from django.db import migrations
from django.db.migrations.state import StateApps
from django.db.models import Count, F
from django.db.models.functions import Lower


def part_twins(apps: StateApps, _editor: object) -> None:
    """Of people with one address, it stays with whoever confirmed it, or else signed in last, or else came first."""
    users = apps.get_model("accounts", "User").objects.exclude(email="").annotate(lowered=Lower("email"))
    addresses = apps.get_model("account", "EmailAddress").objects
    shared = users.values("lowered").annotate(holders=Count("pk")).filter(holders__gt=1)
    for email in list(shared.values_list("lowered", flat=True)):
        twins = list(users.filter(lowered=email).order_by(F("last_login").desc(nulls_last=True), "pk"))
        confirmed = set(addresses.filter(email__iexact=email, verified=True).values_list("user", flat=True))
        keeper = next((twin for twin in twins if twin.pk in confirmed), twins[0])
        for twin in (twin for twin in twins if twin != keeper):
            addresses.filter(user=twin.pk, email__iexact=email).delete()
            twin.email = ""
            twin.save(update_fields=["email"])
            apps.get_model("accounts", "AuditEvent").objects.create(
                action="address.lost",
                actor_label="portal",
                subject=twin,
                subject_label=twin.name or twin.username,
                detail=f"It was signed up twice, and stays with person {keeper.pk}.",
            )


def shut_out_the_erased(apps: StateApps, _editor: object) -> None:
    apps.get_model("accounts", "User").objects.filter(username__startswith="erased:").update(is_active=False)


def update_open_renewals(apps: StateApps, _editor: object) -> None:
    """One whose terms no reviewer has changed differs from its grant only where an admin has changed that since."""
    requests = apps.get_model("accounts", "AccessRequest").objects
    for renewal in requests.filter(state__in=("pending", "question"), is_renewal=True, version=1):
        terms = {name: getattr(renewal.grant, name) for name in ("gpus", "hours", "slurm_account", "qos")}
        terms["ends_on"] = max(renewal.ends_on, renewal.grant.ends_on)
        if requests.filter(pk=renewal.pk).exclude(**terms).update(**terms, version=2):
            renewal.votes.filter(approves=True).delete()


class Migration(migrations.Migration):
    dependencies = [("accounts", "0001_initial"), ("account", "0009_emailaddress_unique_primary_email")]

    operations = [
        migrations.RunPython(part_twins),
        migrations.RunPython(shut_out_the_erased),
        migrations.RunPython(update_open_renewals),
    ]
