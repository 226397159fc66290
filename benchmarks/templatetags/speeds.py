from django import template
from django.utils.translation import gettext as _

from benchmarks.models import Result
from clusters import memo
from clusters.gpus import GpuType
from clusters.site import Cluster

register = template.Library()


@register.filter
def figure(value: float) -> str:
    """To three digits, which is all that a timing is good for."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


@register.simple_tag
def measured_speed(cluster: Cluster, kind: GpuType) -> str:
    """Only what the portal's own job measured on such a GPU, with a correct result."""
    speed = memo.shared(("speeds", cluster.name), lambda: _latest(cluster)).get(kind.slurm_name)
    return "" if speed is None else _("Measured: %s TFLOPS in FP16") % figure(speed)


def _latest(cluster: Cluster) -> dict[str, float]:
    own = Result.objects.filter(run__cluster=cluster.name, run__on_gpu=True, run__job__isnull=False)
    results = own.filter(metric="fp16", is_correct=True).order_by("-run__measured_at")
    return dict(reversed(list(results.values_list("run__gpu_type", "median")[:1000])))
