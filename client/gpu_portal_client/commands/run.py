import json
import secrets
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from gpu_portal_client import following, output, packing
from gpu_portal_client.connection import Json, Portal, patiently
from gpu_portal_client.errors import Failure

_PIECE = 2**16


def run(arguments: Namespace) -> int:
    command = arguments.program[1:] if arguments.program[:1] == ["--"] else arguments.program
    if not (command or arguments.dry_run):
        raise Failure("Give the command after --, as in: gpu-portal run --gpus 1 -- python train.py")
    folder = Path(arguments.folder).expanduser()
    sizes = {} if arguments.no_folder else packing.listing(folder)
    if arguments.dry_run:
        if arguments.json:
            output.print_json([{"path": name, "size": size} for name, size in sizes.items()])
        else:
            output.print_table(("BYTES", "FILE"), ((size, name) for name, size in sizes.items()))
        return 0
    portal, key = Portal(), secrets.token_hex(16)
    same = ("cluster", "name", "gpus", "gpu_type", "cpus", "memory", "time", "account", "image", "pip")
    asked = {name: getattr(arguments, name) for name in same} | {"command": command, "variables": dict(arguments.env)}
    code = packing.pack(folder, sizes) if any(not name.endswith("/") for name in sizes) else None
    portal.get("me")  # So that a wrong address or a dead token is found before the upload.
    job = patiently(lambda: _send(portal, asked, code, key), 30)
    try:
        return following.see_through(portal, job, follow=not arguments.detach, as_json=arguments.json)
    except KeyboardInterrupt:
        portal.post(f"jobs/{job['id']}/cancel")
        output.say(f"Job {following.short(job)} is being cancelled. To leave one running, start it with --detach.")
        raise
    except (Failure, BrokenPipeError):
        output.say(f"The job goes on. Follow it with: gpu-portal logs -f {following.short(job)}")
        raise


def _send(portal: Portal, asked: Json, code: bytes | None, key: str) -> Json:
    boundary = secrets.token_hex(16)
    parts = {'name="run"': json.dumps(asked).encode()} | ({'name="code"; filename="code.zip"': code} if code else {})
    opening = f"--{boundary}\r\nContent-Disposition: form-data; %s\r\n\r\n"
    body = b"".join((opening % name).encode() + content + b"\r\n" for name, content in parts.items())
    body += f"--{boundary}--\r\n".encode()
    headers = {"Content-Type": f"multipart/form-data; boundary={boundary}", "Content-Length": str(len(body))}
    with output.progress("Sending", len(body)) as bar:

        def pieces() -> Iterator[bytes]:
            for start in range(0, len(body), _PIECE):
                yield (piece := body[start : start + _PIECE])
                bar.update(len(piece))

        return portal.call("POST", "runs", body=pieces(), headers=headers | {"Idempotency-Key": key})
