import json
import os
from argparse import Namespace

from gpu_portal_client import text
from jobs.diagnosis import engine, rules
from portal import environment
from portal.commands import opened


def run(arguments: Namespace) -> None:
    site_rules = environment.site().diagnosis if environment.read("PORTAL_SITE") else []
    with opened(arguments.file) as file:

        def read(offset: int, length: int) -> bytes:
            file.seek(offset)
            return file.read(length)

        size, encoding = file.seek(0, os.SEEK_END), text.read(read(0, engine.HEAD_BYTES)).encoding
        if encoding.startswith(("utf-16", "utf-32")):  # PowerShell saves these. The cut must keep characters whole.
            excerpt = read(0, 4) + read(max(size - engine.TAIL_BYTES, 4) // 4 * 4, size)
        else:
            excerpt = engine.excerpt(size, read)
    log = excerpt.decode(encoding, errors="replace")
    found = engine.diagnose(log, rules.load(rule.model_dump() for rule in site_rules))
    if arguments.json:
        print(
            json.dumps({"cause": found.cause, "evidence": "\n".join(found.evidence), "advice": found.advice}, indent=2)
        )
    else:
        print(f"{found.title} [{found.cause}]", *(f"  | {line}" for line in found.evidence), found.advice, sep="\n")
