"""Compare results. A run on the CPU, or an uploaded log, is never mixed with the cluster's own GPU runs."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta
from statistics import median

from django.utils import timezone
from django.utils.translation import gettext as _

from clusters import gpus
from clusters.site import Cluster, Gpu
from monitor.benchmarks.cards import contradicts
from monitor.benchmarks.metrics import METRICS, PEAK_OF
from monitor.benchmarks.models import Result

SLOW_RATIO = 0.9
KEPT_FOR = timedelta(days=365)


@dataclass
class Group:
    """A group holds the results of one metric on one GPU type."""

    type: gpus.GpuType
    on_gpu: bool
    is_uploaded: bool
    by_node: dict[str, list[Result]]  # The oldest result comes first.
    of_card: float | None = None  # This is the percentage of what its whole card measured.
    of_peak: float | None = None  # This is the percentage of what the vendor states for the whole card.
    peak: float | None = None
    has_namesake: bool = False

    @property
    def label(self) -> str:
        title = self.type.count_of(1).removeprefix("1 × ")
        title += f" ({self.type.slurm_name})" if self.has_namesake else ""
        label = title if self.on_gpu else _("CPU only, on %s nodes") % title
        return _("%s (uploaded)") % label if self.is_uploaded else label

    @property
    def latest(self) -> list[Result]:
        return [results[-1] for results in self.by_node.values()]

    @property
    def value(self) -> float:
        return median(result.median for result in self.latest)

    @property
    def spread(self) -> tuple[float, float]:
        return min(result.low for result in self.latest), max(result.high for result in self.latest)


def groups(cluster: Cluster, metric: str) -> list[Group]:
    results = Result.objects.filter(
        run__cluster=cluster.name, metric=metric, run__measured_at__gt=timezone.now() - KEPT_FOR
    )
    if METRICS[metric].is_speed:
        results = results.exclude(is_correct=False)  # The speed of a wrong answer means nothing.
    grouped: dict[tuple[str, bool, bool], dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in results.select_related("run").order_by("run__measured_at", "pk"):
        run = result.run
        if run.job_id is None and run.on_gpu and contradicts(run.device, gpus.describe(cluster, run.gpu_type)):
            continue  # A log that was filed under another card says nothing of this one.
        grouped[run.gpu_type, run.on_gpu, run.job_id is None][run.node].append(result)
    found = [Group(gpus.describe(cluster, key[0]), key[1], key[2], dict(by_node)) for key, by_node in grouped.items()]
    for group in found:
        namesakes = {other.type for other in found if other.type.count_of(1) == group.type.count_of(1)}
        group.has_namesake = len(namesakes) > 1
    for group in (group for group in found if group.on_gpu and METRICS[metric].is_speed):
        alike = (other for other in found if other.on_gpu and other.is_uploaded == group.is_uploaded)
        cards = (other for other in alike if not other.type.is_slice and other.type.title == group.type.title)
        if group.type.is_slice and (card := next(cards, None)) and card.value:
            group.of_card = 100 * group.value / card.value
        stated = {str(name): value for name, value in cluster.gpus.get(group.type.key, Gpu()).peak.items()}
        if peak := stated.get(PEAK_OF.get(metric, metric)):
            group.peak, group.of_peak = peak, 100 * group.value / peak
    return sorted(found, key=lambda group: (not group.on_gpu, -group.value))


def flags(cluster: Cluster, metrics: list[str]) -> list[tuple[str, str]]:
    """Return each node whose latest result is wrong, or whose best repeat is well below its peers or its own past."""
    found, latest = [], {}
    own = Result.objects.filter(run__cluster=cluster.name, run__job__isnull=False, is_correct__isnull=False)
    found_gpu: dict[tuple[str, str], list[bool]] = defaultdict(list)
    for node, gpu_type, on_gpu, metric, is_correct in own.order_by("run__measured_at", "pk").values_list(
        "run__node", "run__gpu_type", "run__on_gpu", "metric", "is_correct"
    ):
        latest[node, (gpu_type, on_gpu), metric] = is_correct
        found_gpu[node, gpu_type].append(on_gpu)
    lost = (node for (node, _type), runs in found_gpu.items() if any(runs) and not runs[-1])
    found += [(node, _("Its latest run found no GPU.")) for node in lost]
    found += [
        (node, _("%s gave a wrong result.") % METRICS[metric].title)
        for (node, _type, metric), ok in latest.items()
        if not ok
    ]
    for metric in (metric for metric in metrics if METRICS[metric].is_speed):
        for group in (group for group in groups(cluster, metric) if group.on_gpu and not group.is_uploaded):
            for node, (*past, last) in group.by_node.items():
                peers = [result.median for result in group.latest if result is not last]
                for others, message in (
                    (peers, _("%(metric)s is %(percent)d %% below its peers.")),
                    ([result.median for result in past[-10:]], _("%(metric)s is %(percent)d %% below its own past.")),
                ):
                    if others and last.high < SLOW_RATIO * median(others):
                        percent = round(100 - 100 * last.median / median(others))
                        found.append((node, message % {"metric": METRICS[metric].title, "percent": percent}))
    return sorted(found)
