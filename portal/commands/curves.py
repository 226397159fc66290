import codecs
import json
from argparse import Namespace
from collections.abc import Iterator
from typing import BinaryIO

from gpu_portal_client import text
from jobs.curves import events, printed, tables
from jobs.curves.tracks import Tracks
from portal.commands import opened

PIECE_BYTES = 2**20
MAX_POINTS = 10_000


def run(arguments: Namespace) -> None:
    tracks, name = Tracks(most=MAX_POINTS), arguments.file.rpartition("/")[2].lower()
    with opened(arguments.file) as file:
        if "tfevents" in name:
            size, at = file.seek(0, 2), 0
            while at < size and (taken := events.feed(_piece_at(file, at), tracks)):
                at += taken
        else:
            reader = tables.CsvFile() if name.endswith((".csv", ".tsv")) else printed.Log()
            for piece in _whole_lines(file):
                reader.feed(piece, tracks)
    curves = {name: curve for name, curve in sorted(tracks.curves().items()) if curve.is_drawn}
    if arguments.json:
        series = {name: [point for point in curve.points if point[1] is not None] for name, curve in curves.items()}
        print(json.dumps({"series": series}, allow_nan=False))
        return
    for name, curve in curves.items():
        first, last = (
            f"{'NaN' if value is None else value} at {curve.unit} {x}"
            for x, value in (curve.points[0], curve.points[-1])
        )
        print(f"{name}: {first}" if first == last else f"{name}: from {first} to {last}")
    if not curves:
        print('It has no curves. A line such as "step 10 loss 0.52" makes one.')


def _piece_at(file: BinaryIO, at: int) -> bytes:
    file.seek(at)
    return file.read(PIECE_BYTES)


def _whole_lines(file: BinaryIO) -> Iterator[str]:
    encoding = text.read(file.read(2**16)).encoding
    file.seek(0)
    # A bar's blocks may first come after the part that was looked at, and names and numbers are ASCII in any code page.
    decode = codecs.getincrementaldecoder(encoding if encoding in text.UNICODE else "utf-8")("replace").decode
    rest = b""
    while piece := file.read(PIECE_BYTES):
        data = rest + decode(piece).encode()
        end = printed.whole_lines(data, is_last=False)
        yield data[:end].decode(errors="replace")
        rest = data[end:]
    yield rest.decode(errors="replace")
