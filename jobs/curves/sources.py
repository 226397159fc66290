"""Holds all that has been read of one run: how far each of its logs and files has been read, and the curves so far."""

import posixpath
import re
import zlib
from collections import defaultdict
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from jobs.curves import events, names, printed, tables
from jobs.curves.repeats import Repeats
from jobs.curves.tracks import Curve, Tracks

STREAMS = ("stdout", "stderr")
MAX_GROUPS = 8
OVERLAP_BYTES = 64  # So much is read again, to notice a file that has been written anew.


@dataclass
class Source:
    group: str  # The sources of one group continue one another, as the event files of a run that has resumed do.
    log: printed.Log | None = None
    csv: tables.CsvFile | None = None
    repeats: Repeats | None = None  # The log of a job that keeps going has this.
    number: int = 0  # Files are read in the order in which they were found. PostgreSQL keeps no order of keys.
    offset: int = 0
    size: int = 0
    overlap: int = 0
    checksum: int = 0  # Of the `overlap` bytes before the offset.
    is_behind: bool = False


@dataclass
class Mark:
    """Where a counter stood when it was first seen."""

    at: float
    done: float
    setbacks: int
    latest: float
    needed: float = 0  # It is the run time, in seconds, that the pace since then leads to.


@dataclass
class Run:
    sources: dict[str, Source] = field(default_factory=dict)  # By path.
    groups: dict[str, Tracks] = field(default_factory=dict)
    undecided: dict[str, float] = field(default_factory=dict)  # It maps a file to a time at which it was written.
    marks: dict[str, Mark] = field(default_factory=dict)
    started_at: float = 0
    read_at: float = 0
    searched_at: float = 0

    def add_log(self, path: str, stream: str) -> Source:
        self.groups.setdefault(stream, Tracks())
        return self.sources.setdefault(path, Source(stream, log=printed.Log()))

    def add_file(self, path: str) -> None:
        """Start to read a metrics.csv or an event file. A folder with a digit in its name is one attempt's."""
        is_csv, folder = path.endswith(".csv"), posixpath.basename(posixpath.dirname(path))
        group = f"{'csv' if is_csv else 'events'}:{'' if re.search('[0-9]', folder) else names.normalise(folder)}"
        if group in self.groups or len(self.groups) < MAX_GROUPS:
            self.groups.setdefault(group, Tracks())
            self.sources[path] = Source(group, csv=tables.CsvFile() if is_csv else None, number=len(self.sources))

    def feed(self, source: Source, data: bytes, size: int, *, has_ended: bool) -> None:
        """Take the bytes from the source's offset less its overlap. `size` is that of the whole file."""
        tracks, known, new = self.groups[source.group], data[: source.overlap], data[source.overlap :]
        source.size, source.is_behind = size, source.offset + len(new) < size
        if source.overlap and zlib.crc32(known) != source.checksum:
            source.offset, source.overlap, source.is_behind = 0, 0, True
            source.csv = source.csv and tables.CsvFile()
            return
        if new and not source.offset:
            tracks.resumes += 1
        if reader := source.log or source.csv:
            taken = printed.whole_lines(new, is_last=has_ended and not source.is_behind)
            reader.feed(text := new[:taken].decode(errors="replace"), tracks)
            if source.repeats:
                source.repeats.feed(text, is_behind=source.is_behind)
            last = data[: source.overlap + taken][-OVERLAP_BYTES:]
            source.overlap, source.checksum = len(last), zlib.crc32(last)
        else:
            taken = events.feed(new, tracks)
        source.offset += taken

    @property
    def unread_bytes(self) -> int:
        return sum(max(source.size - source.offset, 1) for source in self.sources.values() if source.is_behind)

    def backlog_with(self, path: str) -> int:
        """Return how many bytes are known to be unread in all the files of this one's group."""
        group = [source for source in self.sources.values() if source.group == self.sources[path].group]
        return sum(source.size - source.offset for source in group if source.is_behind)

    @property
    def is_stuck(self) -> bool:
        """Say whether its legs begin anew. That is known only once its logs have been read to their end."""
        logs = [source for source in self.sources.values() if source.repeats]
        is_read = not any(source.is_behind for source in logs)
        return is_read and any(source.repeats and source.repeats.is_stuck for source in logs)

    def curves(self) -> dict[str, Curve]:
        """Return each metric once, from the source that has the most of it."""
        by_name: dict[str, dict[str, Curve]] = defaultdict(dict)
        for group, tracks in self.groups.items():
            for name, curve in tracks.curves().items():
                by_name[name][group] = curve
        found: dict[str, Curve] = {}
        for name, curves in by_name.items():
            # Keras, and add_scalars, give one tag to several curves and part them by folder.
            folders = [group for group in curves if group.startswith("events:") and group != "events:"]
            for group in folders if len(folders) > 1 else []:
                found[f"{group.removeprefix('events:')}/{name}"] = curves.pop(group)
            if curves:
                found[name] = max(curves.values(), key=lambda curve: len(curve.points))
        return dict(sorted(found.items()))


RUN = TypeAdapter(Run)
