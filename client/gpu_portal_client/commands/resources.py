from argparse import Namespace

from gpu_portal_client import nodes
from gpu_portal_client.connection import Portal
from gpu_portal_client.errors import Failure


def run(arguments: Namespace) -> None:
    portal = Portal()
    available = portal.items("clusters")
    if not (clusters := [cluster for cluster in available if arguments.cluster in ("", cluster["name"])]):
        raise Failure(f"The clusters are: {', '.join(cluster['name'] for cluster in available)}.", "not_found")
    found = [cluster | {"nodes": portal.items(f"clusters/{cluster['name']}/nodes")} for cluster in clusters]
    nodes.show(found, as_json=arguments.json)
