import sys
from argparse import Namespace

from django.conf import settings

from clusters import connections
from gpu_portal_client import nodes as table
from portal.commands import start_django
from schedulers.errors import SchedulerError


def run(arguments: Namespace) -> None:
    start_django()
    from clusters import gpus, snapshots
    from portal.api.routes.clusters import NodeOut, cluster_out

    clusters = [cluster for cluster in settings.SITE.clusters if arguments.cluster in ("", cluster.name)]
    if not clusters:
        sys.exit(f"gpu-portal: The clusters are: {', '.join(cluster.name for cluster in settings.SITE.clusters)}.")
    found = []
    for cluster in clusters:
        state = snapshots.state(cluster)
        try:  # Where a portal is polling, this costs the scheduler nothing.
            is_fresh = state.nodes_at and not state.is_stale
            nodes = snapshots.inventory(cluster).nodes if is_fresh else connections.backend(cluster).nodes()
        except SchedulerError as error:
            sys.exit(f"gpu-portal: {cluster.name}: {error}")
        partitions = snapshots.joined(nodes, snapshots.catalog(cluster)).catalog.partitions
        listed = [NodeOut.from_orm(node).model_dump() for node in gpus.in_service(nodes, partitions)]
        found.append(cluster_out(cluster).model_dump(mode="json") | {"stale": False, "nodes": listed})
    table.show(found, as_json=arguments.json)
