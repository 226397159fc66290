import sys
from argparse import Namespace

from django.conf import settings

from portal.commands import start_django
from schedulers.errors import SchedulerError


def run(arguments: Namespace) -> None:
    start_django()
    from accounts.provisioning.reconciling import reconcile

    try:
        drifts = [each for cluster in settings.SITE.clusters for each in reconcile(cluster, mend=not arguments.dry_run)]
    except SchedulerError as error:
        sys.exit(f"gpu-portal: {error}")
    for drift in drifts:
        print(f"{drift.account.cluster}: {drift.account.user.cluster_username}: {drift.text}")
    print(
        f"Differences: {len(drifts)}." + " The worker will mend what it can." * bool(drifts and not arguments.dry_run)
    )
    sys.exit(bool(drifts and arguments.dry_run))
