import json
import os
from argparse import Namespace

from jobs.diagnosis import engine, rules
from portal import environment
from portal.commands import opened
from schedulers import text


def run(arguments: Namespace) -> None:
    own = environment.site().diagnosis if environment.read("PORTAL_SITE") else []
    with opened(arguments.file) as file:

        def read(offset: int, length: int) -> bytes:
            file.seek(offset)
            return file.read(length)

        size, encoding = file.seek(0, os.SEEK_END), text.encoding_of(read(0, 4096))
        if encoding.startswith(("utf-16", "utf-32")):  # As PowerShell saves what it is sent.
            log = read(max(size - engine.TAIL_BYTES, 0) // 4 * 4, size).decode(encoding, errors="replace")
        else:
            log = engine.excerpt(size, read).decode(errors="replace")
    found = engine.diagnose(log, rules.load(rule.model_dump() for rule in own))
    if arguments.json:
        print(
            json.dumps({"cause": found.cause, "evidence": "\n".join(found.evidence), "advice": found.advice}, indent=2)
        )
    else:
        print(f"{found.title} [{found.cause}]", *(f"  | {line}" for line in found.evidence), found.advice, sep="\n")
