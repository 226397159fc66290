import sys
from argparse import Namespace
from pathlib import Path

from accounts.helper_archive import pack


def run(arguments: Namespace) -> None:
    path = Path(arguments.file)
    try:
        path.write_bytes(pack())
        path.chmod(0o755)
    except OSError as error:
        sys.exit(f"gpu-portal: {path} cannot be written: {error.strerror}.")
    print(f"Wrote {path}. On the login node, install it as root at /usr/local/sbin/gpu-portal-helper.")
