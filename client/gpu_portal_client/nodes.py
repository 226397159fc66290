"""This module prints the table of `gpu-portal resources`, on a laptop or on the server."""

from typing import Any

from gpu_portal_client import output

_PARTS = {"total": "ALL", "used": "USED", "free": "FREE"}
_HEAD = ["NODE", "STATE", *(f"{what}_{part}" for what in ("GPU", "CPU", "GB") for part in _PARTS.values()), "REASON"]


def show(clusters: list[dict[str, Any]], *, as_json: bool) -> None:
    """Print the clusters. Each is as the API gives it, with its `nodes`."""
    if as_json:
        output.print_json(clusters)
        return
    for cluster in clusters:
        if len(clusters) > 1:
            print(f"\n{output.plain(cluster['title'])}")
        if cluster["stale"]:
            output.say(f"These figures are old: {cluster['name']} last answered {cluster['updated_at'] or 'never'}.")
        output.print_table(_HEAD, map(_row, cluster["nodes"]))


def _row(node: dict[str, Any]) -> list[object]:
    counts = [node[f"{what}_{part}"] for what in ("gpus", "cpus") for part in _PARTS]
    memory = [f"{round(node[f'memory_{part}_mib'] / 1024, 1):g}" for part in _PARTS]
    return [node["name"], node["state"], *counts, *memory, node["reason"]]
