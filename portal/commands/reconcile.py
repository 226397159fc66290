import sys
from argparse import Namespace

from django.conf import settings
from django.core.exceptions import ValidationError

from portal.commands import start_django


def run(arguments: Namespace) -> None:
    start_django()
    from accounts.provisioning.reconciling import reconcile

    if arguments.close:
        _close(arguments.close, is_dry_run=arguments.dry_run)
        return
    mend = not arguments.dry_run
    drifts = [drift for cluster in settings.SITE.clusters for drift in reconcile(cluster, mend=mend)]
    for drift in drifts:
        print(f"{drift.account.cluster}: {drift.account.user.cluster_username}: {drift.text}")
    print(f"Differences: {len(drifts)}." + (" The worker will mend what it can." if drifts and mend else ""))
    sys.exit(bool(drifts and arguments.dry_run))


def _close(name: str, *, is_dry_run: bool) -> None:
    from accounts.provisioning import ownerless

    if is_dry_run:
        raise ValidationError("--close has no dry run. gpu-portal doctor names the accounts that it is for.")
    labels = [cluster.label for cluster in settings.SITE.clusters if ownerless.close(cluster, name)]
    if not labels:
        raise ValidationError(f"{name} is not an account with no owner. gpu-portal doctor names those.")
    print(f"Closed {name} on {', '.join(labels)}. Its files are kept.")
