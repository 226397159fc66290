import json
import secrets
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from gpu_portal_client import following, git, output, packing
from gpu_portal_client.connection import Json, Portal, retry
from gpu_portal_client.errors import Failure

_CHUNK_BYTES = 2**16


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
    flags = ("cluster", "name", "gpus", "gpu_type", "cpus", "memory", "time", "account", "image", "pip")
    spec = {name: getattr(arguments, name) for name in flags} | {"command": command, "variables": dict(arguments.env)}
    spec |= {name: value for name in ("keep_going", "total", "saves_in") if (value := getattr(arguments, name))}
    spec |= {"secrets": arguments.secret} if arguments.secret else {}
    spec |= {"allow_tokens": True} if arguments.allow_tokens else {}
    spec |= git.version_of(folder) if sizes else {}
    code = packing.pack(folder, sizes) if any(not name.endswith("/") for name in sizes) else None
    portal.get("me")  # This finds a wrong address or a dead token before the upload.
    job = retry(lambda: _send(portal, spec, code, key), 30)
    try:
        return following.report_submitted(portal, job, follow=not arguments.detach, as_json=arguments.json)
    except KeyboardInterrupt:
        portal.post(f"jobs/{job['id']}/cancel")
        output.say(f"Job {following.short(job)} is being cancelled. To leave one running, start it with --detach.")
        raise
    except (Failure, BrokenPipeError):
        output.say(f"The job goes on. Follow it with: gpu-portal logs -f {following.short(job)}")
        raise


def _send(portal: Portal, spec: Json, code: bytes | None, key: str) -> Json:
    boundary = secrets.token_hex(16)
    parts = {'name="run"': json.dumps(spec).encode()} | ({'name="code"; filename="code.zip"': code} if code else {})
    opening = f"--{boundary}\r\nContent-Disposition: form-data; %s\r\n\r\n"
    body = b"".join((opening % name).encode() + content + b"\r\n" for name, content in parts.items())
    body += f"--{boundary}--\r\n".encode()
    headers = {"Content-Type": f"multipart/form-data; boundary={boundary}", "Content-Length": str(len(body))}
    with output.progress("Sending", len(body)) as bar:

        def pieces() -> Iterator[bytes]:
            for start in range(0, len(body), _CHUNK_BYTES):
                yield (piece := body[start : start + _CHUNK_BYTES])
                bar.update(len(piece))

        return portal.call("POST", "runs", body=pieces(), headers=headers | {"Idempotency-Key": key})
