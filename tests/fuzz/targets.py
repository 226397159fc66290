"""Each parser, the samples that the fuzzer starts from, and what must hold for any input."""

import base64
import io
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from cryptography.hazmat.primitives import serialization as ser
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from django.core.exceptions import ValidationError
from openpyxl import Workbook

from accounts import key_formats
from courses import roster
from gpu_portal_client import text as texts
from jobs import terminal
from jobs.checks import offline
from jobs.diagnosis import engine, rules
from monitor.benchmarks import parsing
from schedulers.errors import Refused
from schedulers.slurm import editing, gres, options, script, values
from tests.support import ROOT

DATA = ROOT / "tests/data"
BOOK = rules.load()
ANYWHERE = [
    *" \t\n\r\0\"'\\#=-,:;.%$()[]{}<>@/|&*+019aA",
    *("\r\n", "\ufeff", "\u00a0", "\u2028", "\x85", "\x1b", "–", "“", "٣", "²", "İ", "ß", "\u0301", "😀", "9" * 30),
]


@dataclass
class Target:
    check: Callable[[bytes], None]
    samples: list[bytes]
    words: list[str]

    @cached_property
    def pieces(self):
        return [b"\xff", b"\xed\xa0\x80", *(each.encode() for each in [*ANYWHERE, *self.words])]


def sbatch(data):
    text = texts.decode(data)
    try:
        problems = offline.check(text)
    except Refused:  # Too large.
        return
    lines = script.normalise(text).count("\n") + 1
    assert all(1 <= each.line <= lines and each.message for each in problems)
    for fix in [each.fix for each in problems if each.fix and each.fix.edit][:3]:
        with suppress(Refused):
            script.scan(fix.edit())
    request, errors = script.scan(script.normalise(text))
    assert all(count > 0 for count in request.gpus.values())
    asked = (
        request.minutes,
        request.nodes,
        request.count("cpus-per-task"),
        request.count("ntasks"),
        request.mib("mem"),
    )
    assert all(each is None or each >= 0 for each in asked)
    if not errors:
        with suppress(Refused):
            renamed = script.parse(editing.set_options(script.normalise(text), {"job-name": "a 'b' #c"}))
            assert renamed.text("job-name") == "a 'b' #c"
            assert (renamed.minutes, renamed.gpus) == (request.minutes, request.gpus)


def resources(data):
    text = data.decode(errors="replace")
    assert all(count > 0 for count in gres.count_gpus(text).values())
    assert all(amount >= 0 for amount in gres.parse_tres(text).values())
    for parse in (values.parse_nodes, values.parse_minutes, values.parse_mib, values.array_tasks, values.expand_hosts):
        with suppress(ValueError):
            parse(text)


def keys(data):
    text = texts.decode(data)
    key_formats.may_be_secret(text)
    try:
        key = key_formats.parse(text)
    except ValidationError:
        return
    assert re.fullmatch(r"[a-z0-9@.-]+ [A-Za-z0-9+/]+=*", key.line)
    assert key.comment.isprintable()
    assert key_formats.parse(key.line).fingerprint == key.fingerprint


def rosters(data):
    try:
        students = roster.read(data, "example.edu").students
    except roster.Unreadable:
        return
    assert len({each.email for each in students}) == len(students) > 0
    for each in students:
        assert re.fullmatch(r"[!-?A-~]+@[a-z0-9.-]+", each.email)
        assert f"{each.name}{each.section or ''}".isprintable()
        assert len(each.name) <= 150


def logs(data):
    text = data.decode(errors="replace")
    found = engine.diagnose(text, BOOK, failed=len(data) % 2 == 0)
    assert found.cause in BOOK.causes
    assert not re.search("[\0\r\n]", "".join(found.evidence))
    shown = terminal.render(data, terminal.Style())[0]
    assert not re.search("[<>\"'\0\x1b]", re.sub(r'<span class="[a-z -]+">|</span>', "", shown))
    cut, start = terminal.settled_length(data)
    assert 0 <= cut <= start <= len(data)
    assert all(0 <= each < 1e15 for measured in parsing.read(text).values.values() for each in measured)


def _files(*patterns):
    return [path.read_bytes() for each in patterns for path in sorted(DATA.glob(each)) if path.suffix != ".json"]


def _cases(pattern, key):
    return [case[key].encode() for path in sorted(DATA.glob(pattern)) for case in json.loads(path.read_bytes())]


def _public_keys():
    made = [
        ed25519.Ed25519PrivateKey.from_private_bytes(bytes(32)).public_key(),
        ec.derive_private_key(7, ec.SECP256R1()).public_key(),
        rsa.RSAPublicNumbers(65537, 2**2047 + 3**1000 + 2).public_key(),
    ]
    for key in made:
        line = key.public_bytes(ser.Encoding.OpenSSH, ser.PublicFormat.OpenSSH)
        body = base64.encodebytes(base64.b64decode(line.split()[1]))
        yield line + b" me@laptop\n"
        yield line.decode().encode("utf-16")
        yield key.public_bytes(ser.Encoding.PEM, ser.PublicFormat.SubjectPublicKeyInfo)
        yield b'---- BEGIN SSH2 PUBLIC KEY ----\nComment: "me"\n' + body + b"---- END SSH2 PUBLIC KEY ----\n"


def _workbook():
    book, file = Workbook(), io.BytesIO()
    for row in (("Name", "Email"), ("Ada", "ada@example.edu")):
        book.active.append(row)
    book.save(file)
    return file.getvalue()


def _split(text):
    return text.split("¦")


TARGETS = {
    "sbatch": Target(
        sbatch,
        _files("sbatch/*", "sites/*"),
        [
            *(f"\n#SBATCH --{name}=" for name in ("time", "gres", "array", "nodes", "output", "mail-user", "gpus")),
            *(f" --{name} " for name in sorted(options.ALL)[::4]),
            *_split("#!¦#SBATCH¦\n#SBATCH ¦hetjob¦#PBS -¦<<E\n¦$(¦${¦`¦((¦[[ ¦if ¦do ¦case ¦srun ¦sudo ¦cd ¦~/"),
            *_split("conda activate ¦source ¦module load ¦pip install ¦torchrun ¦CUDA_VISIBLE_DEVICES=¦python ¦\\\n"),
        ],
    ),
    "gres": Target(
        resources,
        [*_cases("gres.json", "text"), b"gpu-[01-07,9]-vm,cpu[1-2]", b"0-15:4,20%2", b"1-02:03:04", b"16G", b"2-4"],
        _split("gpu¦gpu:¦gres/gpu¦gres/gpu:¦mem=¦no_consume¦(S:0)¦1g.24gb¦K¦P¦[1-9]¦[0-60000]"),
    ),
    "keys": Target(
        keys,
        list(_public_keys()),
        _split('AAAA¦ssh-rsa¦ssh-ed25519 ¦ecdsa-sha2-¦sk-¦command="¦Comment: ¦\\\n¦-----BEGIN PUBLIC KEY-----¦MII¦> '),
    ),
    "rosters": Target(
        rosters,
        [*_files("rosters/*"), _workbook()],
        _split('Email¦Name¦Username¦Role¦Section¦a@example.edu¦<a@example.edu>¦mailto:¦""¦a.¦\nsep=;\n'),
    ),
    "logs": Target(
        logs,
        [*_cases("logs/*.json", "log"), b'BENCH {"metric": "fp32", "values": [1.5], "correct": true}\n'],
        [
            *_split("\x1b[¦\x1b[31m¦\x1b[38;5;¦\x1b[A¦\x1b[K¦\x1b]¦\b¦[rank0]: ¦0: ¦Error: ¦error ¦CUDA ¦NCCL ¦Killed"),
            *sorted(
                {word for rule in BOOK.rules for word in re.findall(r"([\w :/]{4,})\)?\.\*", rule.pattern.pattern)}
            ),
            *_split('Traceback (most recent call last):\n¦  File "a", line 1\n¦BENCH {¦not found¦warning¦epoch 1\n'),
        ],
    ),
}
