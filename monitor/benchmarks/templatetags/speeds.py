from django import template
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
def measured_speed(cluster: Cluster, kind: GpuType) -> str:
    """Show only what the portal's own job measured on such a GPU, with a correct result."""
    own = Result.objects.filter(run__cluster=cluster.name, run__on_gpu=True, run__job__isnull=False)
    results = own.filter(run__gpu_type=kind.slurm_name, metric="fp16", is_correct=True).order_by("-run__measured_at")
    speed = results.values_list("median", flat=True).first()
    return "" if speed is None else _("Measured: %s TFLOPS in FP16") % figure(speed)
