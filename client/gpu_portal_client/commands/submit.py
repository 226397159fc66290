import secrets
import sys
from argparse import Namespace

from gpu_portal_client import following, text
from gpu_portal_client.connection import Portal, retry
from gpu_portal_client.errors import Failure

MAX_BYTES = 2**20


def run(arguments: Namespace) -> int:
    script, portal, key = _read(arguments.file), Portal(), secrets.token_hex(16)
    body = {"cluster": arguments.cluster or _cluster_for(portal, arguments.file, script), "script": script}
    body |= {"secrets": arguments.secret, "allow_tokens": arguments.allow_tokens}
    job = retry(lambda: portal.post("jobs", body | {"folder": arguments.folder}, key=key), 30)
    return following.report_submitted(portal, job, follow=arguments.follow, as_json=arguments.json)


def _read(path: str) -> str:
    with sys.stdin.buffer if path == "-" else open(path, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise Failure(f"{path} is larger than 1 MB. Keep data out of the script.", "too_large")
    script = text.read(data)
    if not script.is_certain:  # Nobody sees the script before it runs, so a wrong guess could change what it does.
        line = next(number for number, line in enumerate(script.text.split("\n"), 1) if not line.isascii())
        raise Failure(f"Line {line} of {path} is not UTF-8. Save the file as UTF-8.")
    return script.text


def _cluster_for(portal: Portal, path: str, script: str) -> str:
    """Return the user's first cluster that takes this kind of file."""
    is_yaml = not script.startswith("#!") and (path.lower().endswith((".yaml", ".yml")) or "apiVersion" in script)
    kind = "kubernetes" if is_yaml else "slurm"
    for cluster in portal.items("clusters"):
        if cluster["kind"] == kind:
            return str(cluster["name"])
    raise Failure(f"This file is for {kind.title()}, and you have no such cluster. Try gpu-portal run, or --cluster.")
