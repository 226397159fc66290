from argparse import Namespace

from gpu_portal_client import nodes
from gpu_portal_client.connection import Portal
from gpu_portal_client.errors import Failure


def run(arguments: Namespace) -> None:
    portal = Portal()
    every = portal.items("clusters")
    if not (clusters := [each for each in every if arguments.cluster in ("", each["name"])]):
        raise Failure(f"The clusters are: {', '.join(each['name'] for each in every)}.", "not_found")
    found = [each | {"nodes": portal.items(f"clusters/{each['name']}/nodes")} for each in clusters]
    nodes.show(found, as_json=arguments.json)
