"""A job's code as a ConfigMap. It holds one tar file, because its keys cannot name folders."""

import base64
import gzip
import io
import re
import tarfile

from schedulers.errors import Refused
from schedulers.https import Json
from schedulers.ray import code

MAX_BYTES = 1000 * 1024  # A ConfigMap holds 1 MiB.
_FILE, _PREFIX = "code.tar.gz", "code-"
UNPACK = f"tar -xzf /code/{_FILE} || exit\n"
CONTAINER = {
    "workingDir": "/work",
    "volumeMounts": [{"name": "code", "mountPath": "/code"}, {"name": "work", "mountPath": "/work"}],
}


def volumes(digest: str) -> list[Json]:
    return [{"name": "code", "configMap": {"name": _PREFIX + digest}}, {"name": "work", "emptyDir": {}}]


def digest_in(pod: Json) -> str:
    """Return the digest of the uploaded code that the pod mounts, or an empty string."""
    maps = (volume.get("configMap") for volume in pod.get("volumes") or [] if volume)
    found = (re.fullmatch(_PREFIX + "([0-9a-f]{40})", str(ref.get("name"))) for ref in maps if isinstance(ref, dict))
    return next((match[1] for match in found if match), "")


def tarball(archive: bytes) -> bytes:
    """Convert a zip to a compressed tar file. The same zip gives the same bytes."""
    files, buffer = code.read(archive), io.BytesIO()
    with (
        gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=6, mtime=0) as packed,
        tarfile.open(None, "w", packed) as tar,
    ):
        for name, entry in sorted(files.items()):
            header = tarfile.TarInfo(name)
            header.type = tarfile.DIRTYPE if name.endswith("/") else tarfile.REGTYPE
            header.size, header.mode = len(entry.content), 0o755 if entry.is_program or header.isdir() else 0o644
            tar.addfile(header, io.BytesIO(entry.content))
            if buffer.tell() > MAX_BYTES:
                break
    if buffer.tell() > MAX_BYTES:
        message = f"On Kubernetes, code is limited to {MAX_BYTES // 1024} KiB once compressed."
        raise Refused(f"{message} Leave out data, or put it in the image.", field="working_dir")
    return buffer.getvalue()


def config_map(archive: bytes) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": _PREFIX + code.digest(archive)},
        "binaryData": {_FILE: base64.b64encode(tarball(archive)).decode()},
    }
