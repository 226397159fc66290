"""Checks the request against the cluster's snapshot and the user's limits."""

from collections.abc import Iterator
from dataclasses import replace

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from jobs import amounts, grant_limits
from jobs.checks.problem import ERROR, WARNING, Draft, Fix, Problem, nearest
from jobs.fitting import Fit
from jobs.legs import planning
from schedulers.errors import Refused
from schedulers.slurm import editing, values
from schedulers.slurm.records import names


def check(draft: Draft, fit: Fit, *, knows_groups: bool) -> Iterator[Problem]:
    """Yield the problems of the first stage that finds any, since each stage relies on the one before."""
    yield from _array(draft, fit)
    stages = [_grant(draft, fit), _partition_down(draft, fit)]
    if fit.rights.inventory.nodes and fit.rights.inventory.catalog.partitions:
        of_slurm = (_partition(draft, fit, knows_groups), _gpu_type(draft, fit), _amounts(draft, fit))
        stages = [_account(draft, fit), *of_slurm, *stages]
    yield from next(filter(None, map(list, stages)), [])


def _grant(draft: Draft, fit: Fit) -> Iterator[Problem]:
    """Say what Submit would refuse, with a fix where there is one."""
    try:
        grant_limits.check(fit)
    except Refused as refusal:
        option = {"gpus": draft.request.gpu_option, "at_once": "array"}.get(refusal.field, refusal.field)
        fix, other = _fix_within_grant(draft, fit, option), _keep_going(draft, fit) if option == "time" else None
        yield Problem("beyond-grant", ERROR, draft.line_of(option), str(refusal), fix, other_fix=other)


def _keep_going(draft: Draft, fit: Fit) -> Fix | None:
    offer = planning.offer(draft.text, fit, draft.request.minutes)
    return Fix(offer[0], lambda: offer[1]) if offer else None


def _fix_within_grant(draft: Draft, fit: Fit, option: str) -> Fix | None:
    if option == "time" and fit.most_minutes:
        most = amounts.format_limit(fit.most_minutes)
        return draft.set_options(_("Ask for %s") % most, {"time": values.format_minutes(fit.most_minutes)})
    if option == "array":
        array = f"{draft.request.text('array').partition('%')[0]}%{grant_limits.most_runs(fit)}"
        return draft.set_options(_("Run %d at once") % grant_limits.most_runs(fit), {"array": array})
    if option == "qos":
        return draft.set_options(_("Use your own QoS"), {"qos": None})
    return None


def _partition_down(draft: Draft, fit: Fit) -> Iterator[Problem]:
    if fit.partitions and not any(partition.starts_jobs for partition in fit.partitions):
        message = _("The partition %s is down. The job would wait until an admin brings it up.")
        yield Problem("partition-down", WARNING, draft.line_of("partition"), message % fit.partitions[0].name)


def _unknown_name(
    draft: Draft, option: str, name: str, message: str, known: list[str], otherwise: Fix | None = None
) -> Problem:
    meant = nearest(name, known) or (known[0] if len(known) == 1 else "")
    corrected = ",".join(meant if given == name else given for given in draft.request.text(option).split(","))
    fix = draft.set_options(_("Use %s") % meant, {option: corrected}) if meant else otherwise
    choice = _("You can use: %s.") % ", ".join(known[:12]) if known else ""
    return Problem(f"unknown-{option}", ERROR, draft.line_of(option), f"{message % name} {choice}".strip(), fix, name)


def _account(draft: Draft, fit: Fit) -> Iterator[Problem]:
    accounts, named = fit.rights.accounts, draft.request.text("account")
    if not accounts or "" in accounts or fit.account in accounts:
        return
    first = draft.set_options(_("Use %s") % accounts[0], {"account": accounts[0]})
    if named:
        default = draft.set_options(_("Use your default account"), {"account": None})
        otherwise = default if fit.rights.default_account in accounts else first
        yield _unknown_name(draft, "account", named, _("You are not in the account %s."), accounts, otherwise)
    else:
        message = _("The job must name the account to charge. You can use: %s.") % ", ".join(accounts[:12])
        yield Problem("no-account", ERROR, 1, message, first)


def _partition(draft: Draft, fit: Fit, knows_groups: bool) -> Iterator[Problem]:
    existing = {partition.name: partition for partition in fit.rights.inventory.catalog.partitions}
    usable = [partition.name for partition in fit.open_partitions]
    default: Fix | None = draft.set_options(_("Use the default partition"), {"partition": None})
    if fit.rights.inventory.catalog.needs_partition:
        best = fit.best_partition(fit.gpu_type or None, fit.gpu_count)
        default = draft.set_options(_("Use %s") % best.name, {"partition": best.name}) if best else None
        if not draft.request.text("partition"):
            message = _("This cluster has no default partition, so the job must name one. You can use: %s.")
            yield Problem("no-partition", ERROR, 1, message % (", ".join(usable[:12]) or _("none")), default)
    for name in names(draft.request.text("partition"))[:10]:
        if name not in existing:
            yield _unknown_name(draft, "partition", name, _("This cluster has no partition %s."), usable, default)
        elif name not in usable and usable and (knows_groups or not existing[name].allow_groups):
            yield _unknown_name(draft, "partition", name, _("The partition %s is not open to you."), usable, default)
    node_names = [node.name for node in fit.rights.nodes(fit.partitions)]
    unknown_nodes = set(values.expand_hosts(draft.request.text("nodelist"))) - set(node_names) if node_names else set()
    for name in sorted(unknown_nodes)[:3]:
        anywhere = draft.set_options(_("Run on any node"), {"nodelist": None})
        message = _("The partition has no node %(name)s. It has: %(known)s.")
        message %= {"name": name, "known": ", ".join(node_names[:12])}
        yield Problem("unknown-node", ERROR, draft.line_of("nodelist"), message, anywhere, name)
    allowed = sorted({qos for partition in fit.partitions for qos in fit.rights.qos(fit.account, partition)})
    if allowed and "qos" in draft.request and draft.request.text("qos").lower() not in allowed:
        yield _unknown_name(draft, "qos", draft.request.text("qos"), _("The QoS %s is not open to you here."), allowed)


def _gpu_type(draft: Draft, fit: Fit) -> Iterator[Problem]:
    if not fit.gpu_count or fit.nodes or not fit.partitions:
        return
    known = [stock.type.slurm_name for stock in fit.stocks if stock.type.slurm_name]
    titles = {stock.type.title: stock.type.slurm_name for stock in fit.stocks}
    where = ", ".join(partition.name for partition in fit.partitions)
    meant: str | None = fit.gpu_type or None
    if not fit.gpu_type or fit.gpu_type in known:
        code = "wrong-partition"
        message = _("The partition %(where)s has no %(type)s.") % {"where": where, "type": fit.gpu_type or _("GPUs")}
    else:
        code, meant = "unknown-gpu-type", nearest(fit.gpu_type, known) or titles.get(nearest(fit.gpu_type, titles))
        message = _("This cluster has no GPU type %s.") % fit.gpu_type
        message += " " + (_("You can use: %s.") % ", ".join(known) if known else _("Its GPUs have no type."))
    changes, fix = fit.moved_to(meant, fit.gpu_count), None
    if changes:
        label = _("Use %s") % (meant or _("any GPU"))
        if partition := changes.get("partition"):
            label = _("%(use)s, in %(name)s") % {"use": label, "name": partition}
        fix = draft.set_options(label, changes)
    yield Problem(code, ERROR, draft.line_of(draft.request.gpu_option), message, fix)


def _amounts(draft: Draft, fit: Fit) -> Iterator[Problem]:
    request, nodes = draft.request, fit.nodes
    if not nodes:
        return

    def too_much(what: str, option: str, asked: str, most: str, changes: editing.Changes | None) -> Problem:
        message = _("You ask for %(asked)s, and the most that you can have here is %(most)s.")
        fix = draft.set_options(_("Ask for %s") % most, changes) if changes else None
        return Problem(f"too-{what}", ERROR, draft.line_of(option), message % {"asked": asked, "most": most}, fix)

    if request.minutes and fit.most_minutes and request.minutes > fit.most_minutes:
        asked, most = amounts.format_limit(request.minutes), amounts.format_limit(fit.most_minutes)
        problem = too_much("much-time", "time", asked, most, {"time": values.format_minutes(fit.most_minutes)})
        yield replace(problem, other_fix=_keep_going(draft, fit))
    least_nodes = request.nodes or 1
    if least_nodes > len(nodes):
        yield too_much("many-nodes", "nodes", _("%d nodes") % least_nodes, str(len(nodes)), {"nodes": str(len(nodes))})
        return
    on_one_node = request.nodes == 1 and request.text("nodes") == "1"

    if fit.gpu_count:
        counts = sorted(map(fit.gpus_on, nodes), reverse=True)
        per_job = request.gpu_option == "gpus"
        copies = 1 if per_job else (request.count("ntasks") or 1) if "task" in request.gpu_option else least_nodes
        limits = [limit for limit in map(fit.most, ("gres/gpu", f"gres/gpu:{fit.gpu_type}")) if limit is not None]
        installed = sum(counts) if per_job and not on_one_node else counts[0]
        count, total = min([installed, *(limit // copies for limit in limits)]), fit.gpu_count * copies
        changes = editing.gpu_changes(request, fit.gpu_type, count) if count else None
        if copies > 1 and limits and total > min(limits):
            numbers = {"total": total, "each": fit.gpu_count, "copies": copies}
            asked = _("%(total)d GPUs in all, %(each)d on each of %(copies)d nodes")
            if "task" in request.gpu_option:
                asked = _("%(total)d GPUs in all, %(each)d for each of %(copies)d tasks")
            problem = too_much("many-gpus", request.gpu_option, asked % numbers, str(min(limits)), None)
            yield replace(problem, fix=draft.set_options(_("Ask for %d each") % count, changes) if changes else None)
        elif fit.gpu_count > count:
            asked = ngettext("%d GPU", "%d GPUs", fit.gpu_count) % fit.gpu_count
            yield too_much("many-gpus", request.gpu_option, asked, str(count), changes)

    most_nodes = least_nodes if request.text("nodes").isdecimal() else len(nodes)
    tasks_per_node = request.count("ntasks-per-node") or -(-(request.count("ntasks") or 1) // most_nodes)
    cpus = tasks_per_node * (request.count("cpus-per-task") or 1)
    most_cpus = min(filter(None, [max(node.cpus for node in nodes), fit.most("cpu")]))
    if cpus > most_cpus:
        option = next(name for name in ("cpus-per-task", "ntasks-per-node", "ntasks") if name in request)
        maxima = {"cpus-per-task": most_cpus // tasks_per_node, "ntasks": most_cpus * most_nodes}
        corrected = {option: str(maximum)} if (maximum := maxima.get(option, most_cpus)) else None
        yield too_much("many-cpus", option, _("%d CPU cores on a node") % cpus, str(most_cpus), corrected)
    for option, times in (("mem", 1), ("mem-per-cpu", cpus), ("mem-per-gpu", 1)):
        mib, most_mib = (request.mib(option) or 0) * times, fit.most_memory_mib
        if most_mib and mib > most_mib:
            corrected = {option: values.format_mib(most_mib // times)}
            yield too_much(
                "much-memory", option, amounts.format_memory(mib), amounts.format_memory(most_mib), corrected
            )


def _array(draft: Draft, fit: Fit) -> Iterator[Problem]:
    size = fit.rights.inventory.catalog.max_array_size
    highest = max(tasks[-1] for tasks in values.array_tasks(draft.request.text("array") or "0"))
    if draft.request.text("array") and size is not None and highest >= size:
        message = _("The highest array index on this cluster is %d. Split the work into several arrays.") % (size - 1)
        yield Problem("array-too-large", ERROR, draft.line_of("array"), message)
