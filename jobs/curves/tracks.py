"""Turns readings into curves of bounded size, whose steps only rise.

A point's place is (lap, epoch, step). A new lap begins when the count starts over, as with steps in epochs that have no
number, or a second fold. Any other step back replaces what came after it: the run has resumed from a checkpoint, or a
slower rank is speaking.
"""

import math
import re
from bisect import bisect_left
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from typing import Literal

from jobs.curves import names
from jobs.curves.lines import Reading

MAX_TRACKS = 40
MAX_POINTS = 1000  # For one track.
POINTS_IN_ALL = 8  # The tracks of one source share this many times as many.
NO_EPOCH = -1.0
FINISHED = 0.8  # A lap that got this far towards its stated total was whole.
_NUMBERED = re.compile(r"(?<![@\d])\d\d")  # Names that never end, such as acc_4711, are the first to give way.

Unit = Literal["step", "epoch", "reading"]
Place = tuple[int, float, int]
Point = tuple[int, float, int, float | None]  # It is a place and its value, which is None for NaN or infinity.


@dataclass(frozen=True)
class Curve:
    unit: Unit
    points: list[tuple[float, float | None]]
    is_drawn: bool = True  # Otherwise it is a result that was printed once.

    @property
    def last(self) -> float | None:
        return self.points[-1][1]


@dataclass(slots=True)
class Track:
    """One metric at one kind of place. Where that is `shared`, the step only counts the values at one position."""

    unit: Unit
    is_shared: bool
    points: list[Point] = field(default_factory=list)
    stride: int = 1  # One point in so many is kept, and the latest.
    since_kept: int = 0
    turns: int = 0  # So many changes to NaN or back have been kept within this stride.
    rank: int | None = None
    resumes: int = 0
    total: int = 0
    rest: int = 0  # It is the length of a bar that shows only what was left of the total at a resume.
    highest: int = 0
    restarts_each_epoch: bool = False
    has_whole_lap: bool = False
    is_placed: bool = False  # Its own lines gave its position.
    furthest: tuple[float, int] = (NO_EPOCH, 0)

    def add(self, epoch: float, step: int, value: float | None, has_resumed: bool) -> None:
        lap = 0
        if self.points:
            lap, last_epoch, last_step, _value = self.points[-1]
            if epoch == last_epoch and step > last_step and not self.is_shared and (not lap or self.has_whole_lap):
                self._thin(value)  # Nearly every point is just the next one.
            else:
                lap, epoch, step = self._place_anew(epoch, step, value, has_resumed)
        if step > self.highest:
            self.highest = step
        if (epoch, step) > self.furthest:
            self.furthest = (epoch, step)
        self.points.append((lap, epoch, step, value))

    def halve(self) -> None:
        """Drop every other point, but not the latest or the first NaN."""
        first_nan = next((point for point in self.points if point[3] is None), None)
        self.points[:-1] = [
            point for index, point in enumerate(self.points[:-1]) if not index % 2 or point is first_nan
        ]
        self.stride, self.since_kept = 2 * self.stride, 0

    def _thin(self, following: float | None) -> None:
        """Drop the latest point, now that another follows, unless it is one to keep."""
        is_turn = following is None
        if self.points[-1][3] is None:  # The first and the last NaN of a stretch are turns.
            is_turn = not is_turn or (len(self.points) > 1 and self.points[-2][3] is not None)
        if not self.since_kept % self.stride:
            self.turns = int(is_turn)
        elif is_turn and self.turns < 2:
            self.turns += 1
        else:
            self.points.pop()
        self.since_kept += 1

    def _place_anew(self, epoch: float, step: int, value: float | None, has_resumed: bool) -> Place:
        """Return the place of a point that may begin an epoch or a lap, and drop the points that it replaces."""
        if self.points[-1][1] == NO_EPOCH != epoch:  # The epoch is named when it has ended.
            last_lap = self.points[-1][0]
            self.points = [(0, epoch - 1 - last_lap + point[0], point[2], point[3]) for point in self.points]
            self.restarts_each_epoch |= last_lap > 0
        place = self._next_place(epoch, step, has_resumed)
        if place <= self.points[-1][:3]:
            del self.points[bisect_left(self.points, place) :]
        else:
            self._thin(value)
        return place

    def on_whole_bar(self, reading: Reading, *, has_resumed: bool) -> Reading:
        """After a resume, a bar over the steps that are left counts from 0. Return the reading as on the first bar."""
        if reading.step is None or not reading.steps:
            return reading
        if has_resumed:
            self.rest = reading.steps if reading.steps < self.total else 0
        if reading.steps != self.rest:
            return reading
        return replace(reading, step=reading.step + self.total - self.rest, steps=self.total)

    def _next_place(self, epoch: float, step: int, has_resumed: bool) -> Place:
        lap, last_epoch, last_step, _value = self.points[-1]
        if self.is_shared:
            step = last_step + 1 if epoch == last_epoch else 0
        elif epoch > last_epoch and step <= last_step:
            self.restarts_each_epoch = True
        if (epoch, step) < (last_epoch, last_step) and not has_resumed and self._is_start(epoch, step):
            reached = last_step if epoch == NO_EPOCH else last_epoch + 1
            self.has_whole_lap |= 0 < FINISHED * self.total <= reached
            return lap + 1, epoch, step
        if lap and not self.has_whole_lap and (epoch, step) > self.furthest:
            # It has gone further than the earlier laps, so those were other ranks' or an attempt that was given up.
            self.points = [(0, *point[1:]) for point in self.points if point[0] == lap]
            return 0, epoch, step
        return lap, epoch, step

    def _is_start(self, epoch: float, step: int) -> bool:
        slack = self.total // 20 if epoch == NO_EPOCH else 0  # A bar is not redrawn at the same steps each time.
        return (epoch, step - slack) <= self.points[0][1:3]

    def curve(self) -> Curve:
        xs: list[float] = []
        for _lap, group in groupby(self.points, lambda point: point[0]):
            within = self._positions(list(group))
            gap = within[1] - within[0] if len(within) > 1 else 1
            shift = xs[-1] + max(gap - within[0], 0) if xs else 0
            xs += [shift + x for x in within]
        by_x = {_tidy(x): point[3] for x, point in zip(xs, self.points, strict=True)}
        is_counted = self.is_shared and not self.is_placed and self.points[0][:2] == self.points[-1][:2]
        if is_counted:  # All came at one position, which therefore says nothing.
            return Curve("reading", [(point[2] + 1, point[3]) for point in self.points])
        return Curve(self.unit, sorted(by_x.items()))

    def _positions(self, points: list[Point]) -> list[float]:
        if self.is_shared:  # The values at one position are spread out up to the next.
            counts = {point[1]: point[2] + 1 for point in points}
            gaps = {earlier: later - earlier for earlier, later in pairwise(counts)}
            usual = min(gaps.values(), default=0.01)
            return [at + gaps.get(at, usual) * index / counts[at] for _lap, at, index, _value in points]
        if self.unit == "epoch":
            return [point[1] for point in points]
        if not self.restarts_each_epoch:
            return [point[2] for point in points]
        length = self.total if self.total > self.highest else self.highest + self._room_for_step_zero()
        return [(epoch - points[0][1]) * length + step for _lap, epoch, step, _value in points]

    def _room_for_step_zero(self) -> int:
        steps = sorted({point[2] for point in self.points})
        return 0 if steps[0] or self.highest == self.total else steps[1] if len(steps) > 1 else 1


@dataclass
class Tracks:
    """The curves of one log, or of files that continue one another."""

    most: int = MAX_POINTS
    by_key: dict[str, Track] = field(default_factory=dict)
    resumes: int = 0  # Whoever learns that the run has resumed adds one.

    def add(self, reading: Reading, *, epoch: float | None = None, step: int | None = None) -> None:
        """Add a reading. `epoch` and `step` are the latest that an earlier line gave."""
        unit, is_shared, major = _axis(reading, epoch, step)
        has_position, is_tqdm = reading.has_position, reading.bar == "tqdm"
        suffix = f" {unit}s" if is_shared else f" {unit}"
        for name, amount in reading.metrics.items():
            track = None if has_position else self.by_key.get(f"{name} readings")  # Once counted, it stays so.
            track = track or self.by_key.get(name + suffix) or self._start(name, suffix, Track(unit, is_shared))
            value = amount if math.isfinite(amount) else None
            if track is None or ((is_tqdm or reading.rank is not None) and self._is_repeat(track, reading, value)):
                continue
            has_resumed, track.resumes = track.resumes != self.resumes, self.resumes
            placed = track.on_whole_bar(reading, has_resumed=has_resumed) if is_tqdm else reading
            track.is_placed |= has_position
            track.total = (placed.steps if track.unit == "step" else placed.epochs) or track.total
            track.add(0 if track.unit == "reading" else major, placed.step or 0, value, has_resumed)
            if (size := len(track.points)) > self.most or size * len(self.by_key) > POINTS_IN_ALL * self.most:
                track.halve()

    def _is_repeat(self, track: Track, reading: Reading, value: float | None) -> bool:
        """Say whether a higher rank gave it, or a bar that shows a value until the next one comes."""
        if reading.rank is not None:
            if track.rank is not None and reading.rank > track.rank:
                return True
            if track.rank is not None and reading.rank < track.rank and track.is_shared:
                track.points = []
            track.rank = reading.rank
        is_stale = bool(track.points) and track.points[-1][3] == value
        return reading.bar == "tqdm" and is_stale and reading.step != reading.steps

    def _start(self, name: str, suffix: str, track: Track) -> Track | None:
        """Add the track if there is room. A known metric takes the place of a name that is not known."""
        if len(self.by_key) >= MAX_TRACKS and names.goal_of(name):
            spare = [key for key, other in self.by_key.items() if len(other.points) < 2 or not names.goal_of(key)]
            self.by_key.pop(next(filter(_NUMBERED.search, spare), spare[0] if spare else ""), None)
        if len(self.by_key) >= MAX_TRACKS:
            return None
        track.resumes, self.by_key[name + suffix] = self.resumes, track
        return track

    def curves(self) -> dict[str, Curve]:
        """Return the curves. Of a metric that is printed each step and each epoch, the second gets a suffix."""
        found: dict[str, Curve] = {}
        for key, track in sorted(self.by_key.items(), key=lambda item: -len(item[1].points)):
            name, curve = key.rpartition(" ")[0], track.curve()
            varies, has_goal = len({value for _x, value in curve.points}) > 1, bool(names.goal_of(name))
            is_repeated = len(curve.points) > 1 and (names.is_known(name) if track.is_placed else curve.last is None)
            if varies or is_repeated or (track.is_placed and has_goal):
                if name in found and len(curve.points) > 1:
                    found.setdefault(f"{name}_{curve.unit}", curve)
                found.setdefault(name, curve)
            elif has_goal:
                found.setdefault(name, Curve(curve.unit, curve.points[-1:], is_drawn=False))
        return found


def _axis(reading: Reading, epoch: float | None, step: int | None) -> tuple[Unit, bool, float]:
    """Return the reading's unit, whether several readings can share its position, and the first part of that."""
    if reading.step is not None:
        own = reading.epoch if reading.epoch is not None else epoch
        return "step", False, NO_EPOCH if own is None else math.floor(own)
    if reading.epoch is not None:  # A fraction of an epoch is rounded, so several steps can share one.
        return "epoch", reading.is_fraction, reading.epoch
    if epoch is not None:
        return "epoch", True, epoch
    return ("reading", True, 0) if step is None else ("step", True, step)


def _tidy(x: float) -> float:
    return int(x) if x == int(x) else round(x, 8)
