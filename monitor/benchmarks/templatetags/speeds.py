from django import template
from django.db.models import Window
from django.db.models.functions import RowNumber
from django.utils.translation import gettext as _

from clusters.gpus import GpuType
from clusters.site import Cluster
from monitor.benchmarks.models import Result

register = template.Library()


@register.filter
def figure(value: float) -> str:
    """Round to three digits, which is all that a timing is good for."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


@register.simple_tag
def measured_speeds(cluster: Cluster) -> dict[str, float]:
    """Return the latest FP16 speed of each GPU type, as the portal's own job measured it with a correct result."""
    own = Result.objects.filter(run__cluster=cluster.name, run__on_gpu=True, run__job__isnull=False)
    age = Window(RowNumber(), partition_by="run__gpu_type", order_by=("-run__measured_at", "-pk"))
    results = own.filter(metric="fp16", is_correct=True).annotate(age=age).filter(age=1)
    return dict(results.values_list("run__gpu_type", "median"))


@register.filter
def speed_of(speeds: dict[str, float], kind: GpuType) -> str:
    return _("Measured: %s TFLOPS in FP16") % figure(speeds[kind.slurm_name]) if kind.slurm_name in speeds else ""
