import json
import sys
from argparse import Namespace
from dataclasses import asdict

from courses import roster
from portal.commands import opened, warn_if_encoding_guessed


def run(arguments: Namespace) -> None:
    with opened(arguments.file) as file:
        data = file.read(roster.MAX_BYTES + 1)
    try:
        found = roster.read(data, arguments.domain)
    except roster.Unreadable as error:
        sys.exit(f"gpu-portal: {error}")
    warn_if_encoding_guessed(found.guessed_encoding)
    if arguments.json:
        print(json.dumps(asdict(found), indent=2))
        return
    for student in found.students:
        print(student.email, student.name, student.section or "", sep="\t")
    for skipped in found.skipped:
        print(f"Skipped row {skipped.row} ({skipped.text}): {skipped.reason}", file=sys.stderr)
