import sys
from argparse import Namespace
from collections.abc import Callable, Iterator

import django
from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import DatabaseError

from operations.findings import Finding, find, suggest_fix
from portal.commands import start_django


def run(arguments: Namespace) -> None:
    django.setup()

    def is_wanted(name: str) -> bool:
        return not arguments.only or name.partition(":")[0] in arguments.only

    levels = set()
    for finding in _findings(arguments, is_wanted):
        levels.add(finding.level)
        print(f"{finding.level:6}{finding.name}: {finding.text}", flush=True)
        if finding.fix:
            print("      Fix: " + finding.fix.replace("\n", "\n" + " " * 11), flush=True)
    if not levels:
        raise ValidationError("No check has that name. Without --only, each is listed.")
    sys.exit("FAIL" in levels)


def _findings(arguments: Namespace, is_wanted: Callable[[str], bool]) -> Iterator[Finding]:
    from operations import health
    from operations.probes import cluster, services, workloads

    def start() -> str:
        services.reach_database()
        with suggest_fix("Check PORTAL_DATABASE_URL, and that PORTAL_DATA_DIR can be written.", DatabaseError, OSError):
            start_django()
        return ""

    checks = health.checks()
    if (started := find("database", start)).level != "ok":
        yield started
        checks = {name: check for name, check in checks.items() if check in health.WITHOUT_DATABASE}
    checks = checks | services.checks(arguments.mail_to)
    yield from (find(name, check) for name, check in checks.items() if is_wanted(name))
    for target in settings.SITE.clusters:
        if is_wanted(target.name):
            yield from cluster.Probe(target, user=arguments.user or "", partition=arguments.partition).findings()
            yield from (find(*check) for check in workloads.checks(target).items())
