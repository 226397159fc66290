import json
from argparse import Namespace
from dataclasses import asdict
from typing import TYPE_CHECKING

from django.core.exceptions import ValidationError

from portal.commands import opened, start_django, warn_if_encoding_guessed

if TYPE_CHECKING:
    from operations.adopting.lists import Listing
    from operations.adopting.surveying import Survey


def run(arguments: Namespace) -> None:
    start_django()
    from operations.adopting import following

    clusters = [cluster for cluster in following.clusters() if arguments.cluster in (None, cluster.name)]
    if not clusters:
        named = f" named {arguments.cluster}" if arguments.cluster else ""
        raise ValidationError(f"The site file has no Slurm cluster{named} to adopt. Check PORTAL_SITE.")
    if arguments.file and len(clusters) > 1:
        raise ValidationError("Say with --cluster whose people the list has.")
    listing = _read(arguments.file) if arguments.file else None
    listed = listing.people if listing else None
    surveys = [following.adopt(cluster, listed, is_dry_run=arguments.dry_run) for cluster in clusters]
    if arguments.json:
        report = {"dry_run": arguments.dry_run, "clusters": list(map(asdict, surveys))}
        print(json.dumps(report | {"list": listing and asdict(listing)}, indent=2))
        return
    for found in surveys:
        _print(found)
    for skipped in listing.skipped if listing else ():
        print(f"Skipped in row {skipped.row} ({skipped.text}): {skipped.reason}")
    print("This was a dry run." if arguments.dry_run else "Adopted.", "Nothing was written to the cluster.")


def _read(path: str) -> "Listing":
    from courses import roster
    from operations.adopting import lists

    with opened(path) as file:
        try:
            listing = lists.read(file.read(roster.MAX_BYTES + 1))
        except roster.Unreadable as error:
            raise ValidationError(str(error)) from None
    warn_if_encoding_guessed(listing.guessed_encoding)
    return listing


def _print(found: "Survey") -> None:
    for person in found.admitted:
        print("person", person.username, person.name, ",".join(person.accounts), ", ".join(person.reasons), sep="\t")
    for person in found.left_out:
        print("left out", person.username, person.obstacle, sep="\t")
    for project in found.projects:
        leads, limits = ",".join(project.leads), " ".join(project.limits)
        print("project", project.account, project.title, project.members, leads, limits, sep="\t")
    counts = f"{len(found.admitted)} people, {len(found.left_out)} left out, {len(found.projects)} projects"
    print(f"{found.cluster}: {counts}.")
    for warning in found.warnings:
        print(f"Warning: {warning}")
