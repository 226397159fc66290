"""Sees in a run's own log that its legs begin anew, which the files in a shared folder cannot show.

A run that trains another fold or seed in each leg looks much the same. So a likeness is only reported, and a run is
stopped only if its legs print the very same numbers.
"""

import math
import time
from dataclasses import dataclass, field

from jobs.curves import names, printed
from jobs.curves.lines import Reading
from jobs.curves.tracks import FINISHED, NO_EPOCH, Tracks
from schedulers.slurm import legs

LATEST = 10  # The first loss of a leg is compared with so many of its last ones.
LEAST_FALL = 0.2  # This is a share of the first loss.
SAME_LOSS = 0.2  # This is a share of the fall. A run with no fixed seed begins at a slightly different loss each time.
SPARE_LINES = 3
MAX_SAMPLES = 64
SAME_IN_THIRD = 3  # Another trial with the same seed has the same first loss, but not the same later ones.
LONGEST_SILENCE = 0.2  # This is a share of a leg. A longer silence before the warning may have been other work.

Position = tuple[float, int]  # It is an epoch and a step.


@dataclass(frozen=True)
class Start:
    name: str
    position: Position
    steps: int | None  # After a resume, a bar may count from 0 again, towards a smaller total.


@dataclass
class Leg:
    """This is what one leg has printed of its training loss."""

    start: Start | None = None
    first_loss: float = 0
    latest_losses: list[float] = field(default_factory=list)
    position: Position = (NO_EPOCH, 0)
    has_steps_left: bool = False
    has_gone_back: bool = False  # It has begun a second fold or model, and may have saved the first.
    lines_since: int = 0
    longest_gap: int = 0  # It is the most lines between two losses.
    was_interrupted: bool = False  # The warning met it in that loop, and not in some later work.
    is_warned: bool = False
    seen_at: float = 0  # It began before this time.
    trained_at: float = 0  # Its latest step came after this time.
    trained_until_warning: bool = False
    trained_past_warning: bool = False
    points: int = 0
    stride: int = 1
    samples: list[tuple[Position, float]] = field(default_factory=list)  # They are spread evenly over the leg.

    def add(self, start: Start, loss: float, *, after: float) -> None:
        if self.start is None or start.position > self.position:
            self._sample(start.position, loss)
            self.trained_at, self.trained_past_warning = after, self.is_warned
        if self.start is None:
            self.start, self.first_loss = start, loss
        else:
            self.longest_gap = max(self.longest_gap, self.lines_since)
            self.has_gone_back |= start.position < self.position
            if start.position > self.position:
                self.latest_losses = [*self.latest_losses, loss][-LATEST:]
        self.position, self.lines_since = start.position, 0

    def _sample(self, position: Position, loss: float) -> None:
        if self.points % self.stride == 0:
            self.samples.append((position, loss))
        if len(self.samples) > MAX_SAMPLES:
            self.samples, self.stride = self.samples[::2], 2 * self.stride
        self.points += 1

    def warn(self, now: float) -> None:
        self.is_warned, self.was_interrupted = True, self.lines_since <= self.longest_gap + SPARE_LINES
        self.trained_until_warning = 0 <= now - self.trained_at < LONGEST_SILENCE * (now - self.seen_at)

    def losses_shared_with(self, other: "Leg") -> int:
        """Count the distinct losses that both printed at the same steps. That is 0 if they differ at any step."""
        theirs = dict(other.samples)
        pairs = [(loss, theirs[position]) for position, loss in self.samples if position in theirs]
        return len(set(pairs)) if all(ours == their for ours, their in pairs) else 0

    @property
    def learned(self) -> float:
        """Return how far its loss fell before the warning. That is 0 if it may have been noise."""
        if not self.was_interrupted or len(self.latest_losses) < LATEST:
            return 0
        fall = self.first_loss - max(self.latest_losses)
        return fall if fall > LEAST_FALL * abs(self.first_loss) else 0


@dataclass
class Repeats:
    """Follows the last three legs in one log. The curves cannot serve, as a leg replaces the steps that it repeats."""

    number: int = 0
    recent: list[Leg] = field(default_factory=list)
    log: printed.Log = field(default_factory=printed.Log)
    caught_up_at: float = 0  # What is read next was printed after this time.

    def feed(self, text: str, *, is_behind: bool = False) -> None:
        """Read whole lines. With `is_behind`, the log already holds more."""
        listener, now = _Listener(repeats=self), time.time()
        for line in filter(None, text.splitlines()):
            if number := legs.number_begun(line):
                earlier = self.recent[-2:] if number == self.number + 1 else []
                self.recent = [*earlier, Leg(seen_at=now)]
                self.number, self.log = number, printed.Log()
            elif self.recent and not (leg := self.recent[-1]).has_gone_back:
                if line == legs.WARNING:
                    leg.warn(now)
                leg.lines_since += 1
                self.log.feed(f"{line}\n", listener)
        if not is_behind:
            self.caught_up_at = now

    def take(self, reading: Reading, epoch: float | None, step: int | None) -> None:
        leg = self.recent[-1]
        if reading.rank or (reading.bar and reading.step == 0):  # A bar that was just reset shows an old loss.
            return
        losses = (name for name in reading.metrics if _is_training_loss(name))
        name = leg.start.name if leg.start else next(losses, "")
        if not math.isfinite(loss := reading.metrics.get(name, math.nan)) or (epoch is None and step is None):
            return
        step = reading.step if reading.has_position else step
        leg.add(
            Start(name, (NO_EPOCH if epoch is None else epoch, step or 0), reading.steps), loss, after=self.caught_up_at
        )
        done, total = (step, reading.steps) if epoch is None else (epoch + 1, self.log.epochs)
        leg.has_steps_left = (done or 0) < FINISHED * (total or 0)

    @property
    def is_stuck(self) -> bool:
        """Say whether two whole legs seem in vain. Only the start of a third shows that the second left nothing."""
        if len(self.recent) < 3 or any(leg.has_gone_back or leg.start != self.recent[0].start for leg in self.recent):
            return False
        one, two, three = self.recent
        firsts, learned = [leg.first_loss for leg in self.recent], min(one.learned, two.learned)
        # Two legs that end at the very same step may each have finished a piece of work.
        is_no_further = two.position < one.position or (two.position == one.position and two.has_steps_left)
        return is_no_further and three.position <= one.position and max(firsts) - min(firsts) < SAME_LOSS * learned

    @property
    def is_proven(self) -> bool:
        return self.is_replaying and self.recent[2].losses_shared_with(self.recent[0]) >= SAME_IN_THIRD

    @property
    def is_replaying(self) -> bool:
        """Say whether two legs did the very same training and had no time for more, and a third has begun it."""
        if not self.is_stuck:
            return False
        one, two, three = self.recent
        is_same = two.losses_shared_with(one) >= LATEST and three.losses_shared_with(one) > 0
        # A training that stops early does so at the same step each time, and other work may follow it.
        was_cut_off = two.position < one.position or (one.trained_past_warning and two.trained_past_warning)
        was_busy = one.trained_until_warning and two.trained_until_warning
        return is_same and was_cut_off and was_busy and not three.is_warned  # After its warning, it may have saved.


@dataclass(kw_only=True)
class _Listener(Tracks):
    """Passes on what a log reads, and keeps no curve."""

    repeats: Repeats

    def add(self, reading: Reading, *, epoch: float | None = None, step: int | None = None) -> None:
        self.repeats.take(reading, epoch, step)


def _is_training_loss(name: str) -> bool:
    return names.is_loss(name) and not set(names.words_of(name)) & set(names.HELD_OUT)
