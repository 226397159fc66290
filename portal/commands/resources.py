import sys
from argparse import Namespace

from django.conf import settings

from clusters import connections
from portal.commands import start_django
from schedulers.errors import SchedulerError
from schedulers.types import Node

_HEAD = [
    "NODE",
    "STATE",
    *(f"{what}_{part}" for what in ("GPU", "CPU", "GB") for part in ("ALL", "USED", "FREE")),
    "REASON",
]


def run(arguments: Namespace) -> None:
    start_django()
    from clusters import snapshots

    clusters = [each for each in settings.SITE.clusters if arguments.cluster in (None, each.name)]
    if not clusters:
        sys.exit(f"gpu-portal: The clusters are: {', '.join(each.name for each in settings.SITE.clusters)}.")
    for cluster in clusters:
        state = snapshots.state(cluster)
        try:  # Where a portal is polling, this costs the scheduler nothing.
            is_fresh = state.nodes_at and not state.is_stale
            nodes = snapshots.inventory(cluster).nodes if is_fresh else connections.backend(cluster).nodes()
        except SchedulerError as error:
            sys.exit(f"gpu-portal: {cluster.name}: {error}")
        rows = [_HEAD, *map(_row, nodes)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        if len(clusters) > 1:
            print(f"\n{cluster.label}")
        for row in rows:
            print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _row(node: Node) -> list[str]:
    gpus = [sum(each.values()) for each in (node.gpus, node.gpus_used, node.gpus_free)]
    memory = [f"{round(mib / 1024, 1):g}" for mib in (node.memory_mib, node.memory_used_mib, node.memory_free_mib)]
    return [node.name, node.state, *map(str, [*gpus, node.cpus, node.cpus_used, node.cpus_free]), *memory, node.reason]
