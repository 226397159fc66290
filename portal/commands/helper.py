import sys
from argparse import Namespace
from pathlib import Path

from accounts.helper_archive import pack


def run(arguments: Namespace) -> None:
    path, advice = Path(arguments.file), "On the login node, install it as root at /usr/local/sbin/gpu-portal-helper."
    if arguments.file == "-" and sys.stdout.isatty():
        sys.exit("gpu-portal: The helper cannot go to a terminal. Give docker compose -T, or name a file.")
    try:
        if arguments.file == "-":
            sys.stdout.buffer.write(pack())
            sys.stdout.buffer.flush()
            print(f"Wrote the helper. {advice}", file=sys.stderr)
        else:
            path.write_bytes(pack())
            path.chmod(0o755)
            print(f"Wrote {path}. {advice}")
    except OSError as error:
        sys.exit(f"gpu-portal: {path} cannot be written: {error.strerror}.")
