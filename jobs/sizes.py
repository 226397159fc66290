"""Works out the few sizes that the job and session forms offer first.

A size is only a set of values for the form's own fields, so the script is written in the same way with or without one.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from accounts.limits.allowances import least
from clusters.gpus import Stock
from jobs import amounts, presets
from jobs.choices import NO_GPU, Choices
from jobs.models import JobTemplate

SIZE_FIELDS = ("gpu", "gpus", "cpus", "memory", "time")
LONG_MINUTES = 8 * 60
MOST_FROM_ASSIGNMENTS = 2
# Each row has the most GPU memory in GB, the name, and the CPU cores and the RAM in GB that go with such a GPU.
_CLASSES = [
    (24, gettext_lazy("Small GPU"), 2, 8),
    (48, gettext_lazy("Medium GPU"), 4, 16),
    (float("inf"), gettext_lazy("Large GPU"), 8, 32),
]


@dataclass(frozen=True)
class Size:
    gpu: str
    gpus: int
    cpus: int | None
    memory_mib: int | None
    minutes: int | None
    stock: Stock | None = field(default=None, compare=False)
    assignment: str = field(default="", compare=False)  # This is the title of the assignment that it is taken from.
    remarks: tuple[str, ...] = field(default=(), compare=False)  # These tell it from others of the same title.

    @property
    def title(self) -> str:
        """Return words such as "Small GPU · 24 GB · 4 hours"."""
        memory_gb = self.stock.type.memory_gb if self.stock else None
        name = _("No GPU") if self.stock is None else str(_class_of(memory_gb)[1]) if memory_gb else _("GPU")
        parts = [f"{self.gpus} × {name}" if self.gpus > 1 else name, f"{memory_gb} GB" if memory_gb else ""]
        return " · ".join(filter(None, [*parts, _in_words(self.minutes) if self.minutes else "", *self.remarks]))

    @property
    def typed(self) -> dict[str, str]:
        """Return the values of the form's fields that ask for this size."""
        mib, minutes = self.memory_mib or 0, self.minutes or 0
        return {
            "gpu": self.gpu,
            "gpus": str(self.gpus or ""),
            "cpus": str(self.cpus),
            "memory": f"{mib} MB" if mib % 1024 else f"{mib // 1024} GB",
            "time": f"{minutes} min" if minutes % 60 else f"{minutes // 60}h",
        }


def offered_sizes(choices: Choices, usual_minutes: int, longest_minutes: int | None) -> list[Size]:
    """Return the sizes that fit this person's limits and budget, with the most modest GPU first.

    There is one for each type of GPU, a longer one for the first type, those of the course's assignments, and one with
    no GPU.
    """
    if not choices.is_known or choices.partition is None:
        return []
    usual, long = (min(minutes, longest_minutes or minutes) for minutes in (usual_minutes, LONG_MINUTES))
    wanted = [(gpu, usual) for gpu in [*choices.offers, NO_GPU]]
    wanted.insert(1, (wanted[0][0], long))
    *first, last = [_within_limits(choices, _suggested(choices, gpu, minutes)) for gpu, minutes in wanted]
    assigned = [
        size
        for size in dict.fromkeys(_of_assignment(choices, template) for template in _assignments(choices))
        if size and size not in (*first, last) and size == _within_limits(choices, size, longest_minutes)
    ]
    return _told_apart([size for size in dict.fromkeys([*first, *assigned[:MOST_FROM_ASSIGNMENTS], last]) if size])


def _told_apart(sizes: list[Size]) -> list[Size]:
    """Add to each title that several sizes share the plainest facts in which they differ."""
    facts = {size: _facts(size) for size in sizes}
    for at in range(len(facts[sizes[0]]) if sizes else 0):
        sizes = [
            replace(size, remarks=(*size.remarks, facts[size][at]))
            if any(other.title == size.title and facts[other][at] != facts[size][at] for other in sizes)
            else size
            for size in sizes
        ]
    return sizes


def _facts(size: Size) -> list[str]:
    kind, cpus = size.stock.type if size.stock else None, size.cpus or 0
    gpu = [_("part of a card") if kind.is_slice else _("whole card"), kind.title, kind.key] if kind else ["", "", ""]
    ram = _("%s RAM") % amounts.format_memory(size.memory_mib or 0)
    return [*gpu, ngettext("%d core", "%d cores", cpus) % cpus, ram]


def _class_of(memory_gb: int | None) -> tuple[float, object, int, int]:
    return next(row for row in _CLASSES if (memory_gb or 0) <= row[0])


def _in_words(minutes: int) -> str:
    hours = minutes // 60
    return amounts.format_limit(minutes) if minutes % 60 else ngettext("%d hour", "%d hours", hours) % hours


def _suggested(choices: Choices, gpu: str, minutes: int) -> Size:
    """Give a larger GPU more cores and RAM, as far as that leaves the node's other GPUs their share."""
    *_rest, cpus, ram_gb = _CLASSES[0]
    if (offer := choices.offers.get(gpu)) is None:
        return Size(NO_GPU, 0, cpus, ram_gb * 1024, minutes)
    *_rest, more_cpus, more_ram_gb = _class_of(offer.stock.type.memory_gb)
    shares = [(node, max(sum(node.gpus.values()), 1)) for node in offer.stock.nodes]
    cpus = max(cpus, min(more_cpus, *(node.cpus // count for node, count in shares)))
    ram_gb = max(ram_gb, min(more_ram_gb, *(node.memory_mib // count // 1024 for node, count in shares)))
    return Size(gpu, 1, cpus, ram_gb * 1024, minutes, offer.stock)


def _within_limits(choices: Choices, size: Size, longest_minutes: int | None = None) -> Size | None:
    """Cut a size down to what the person may ask for, or return None if their budget has no room for its GPUs."""
    allowance, affordable = choices.rights.allowances.get(choices.account), None
    if size.stock and allowance and allowance.hours_left is not None:
        affordable = int(allowance.hours_left * 60 / (size.gpus * size.stock.type.weight))
        if affordable < 1 or allowance.is_course_spent:
            return None
        affordable -= affordable % 15 if affordable > 15 else 0  # Whole quarters of an hour read better.
    placed = choices.with_gpus(size.gpu, size.gpus, size.minutes)
    minutes = least(size.minutes, placed.limits.minutes or None, affordable, longest_minutes)
    if minutes != size.minutes:  # A shorter job may go to another partition.
        placed = choices.with_gpus(size.gpu, size.gpus, minutes)
    cpus, memory_mib = least(size.cpus, placed.most_cpus), least(size.memory_mib, placed.most_memory_mib)
    return replace(size, cpus=cpus, memory_mib=memory_mib, minutes=minutes) if cpus and memory_mib else None


def _assignments(choices: Choices) -> list[JobTemplate]:
    return presets.latest_assigned(choices.account) if choices.course else []


def _of_assignment(choices: Choices, template: JobTemplate) -> Size | None:
    """Return the size of an assignment's job, unless its GPUs are not on offer or it needs more than a size can say."""
    typed = {name: values[-1] for name, values in template.typed.items() if values}
    gpu = typed.get("gpu") or next(iter(choices.offers), NO_GPU)
    offer = choices.offers.get(gpu)
    if typed.get("cluster") != choices.cluster.name or any(map(typed.get, ("nodes", "tasks", "keep_going"))):
        return None
    with suppress(KeyError, ValueError, ValidationError):
        count = int(typed.get("gpus") or 1) if offer else 0
        if gpu == NO_GPU or (offer and 0 < count <= offer.most):
            rest = int(typed["cpus"]), amounts.parse_memory(typed["memory"]), amounts.parse_time(typed["time"])
            return Size(gpu, count, *rest, offer.stock if offer else None, template.title)
    return None
