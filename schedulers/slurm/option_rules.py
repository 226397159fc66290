"""The values that sbatch takes for each option, and the options that it will not take together.

These hold on every cluster. Whether a partition or a GPU type exists is for the controller to say.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial

from schedulers.slurm import values
from schedulers.slurm.directives import Directive, ScriptError

_MAIL_ALL = ("BEGIN", "END", "FAIL", "REQUEUE", "INVALID_DEPEND", "STAGE_OUT")
_MAIL_OTHERS = ("ARRAY_TASKS", "TIME_LIMIT", "TIME_LIMIT_90", "TIME_LIMIT_80", "TIME_LIMIT_50")
_SIGNALS = "HUP|INT|QUIT|ABRT|KILL|ALRM|TERM|CHLD|USR1|USR2|PIPE|URG|CONT|STOP|TSTP|TTIN|TTOU|XCPU"
_UP_TO_65535 = r"(?:[1-5]?\d{1,4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])"
_LAYOUT = r"(?:\*|block|cyclic)(?::(?:\*|block|f?cyclic)){0,2}|arbitrary|hostfile|(?:no)?pack"
_MOMENT = (
    r"(?:[ T-]|today|tomorrow|midnight|noon|elevenses|fika|teatime"
    r"|(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d)?(?: ?[ap]m)?"
    r"|\d{4}-(?:0\d|1[0-2])-[0-3]\d|[01]?\d[/.]?[0-3]\d(?:[/.]?\d\d)?){1,8}"
    r"|now(?: *[+-] *\d+ *(?:(?:second|minute|hour|day|week)s?)?)?|uts\d{7,}"
)
_FREQUENCY = r"(?:low|medium|highm1|high|\d+)"
_GOVERNOR = r"(?:conservative|ondemand|performance|powersave|schedutil|userspace)"
_GPU_BINDING = r"(?:verbose,)?(?:closest|none|(?:map_gpu|mask_gpu):.+|(?:single|per_task):[1-9]\d*)"

_EXCLUSIVE = [
    ("mem", "mem-per-cpu", "mem-per-gpu"),
    ("cpus-per-task", "cpus-per-gpu"),
    ("exclusive", "oversubscribe"),
    ("core-spec", "thread-spec"),
    ("quiet", "verbose"),
    ("bb", "bbf"),
    *(
        (first, second)
        for first in ("ntasks-per-gpu", "ntasks-per-tres")
        for second in ("gpus-per-task", "gpus-per-socket", "ntasks-per-node", "tres-per-task")
    ),
]
_ANY_GPUS = ("gres", "gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket", "tres-per-task")
_REQUIRES_ONE_OF = {
    "gpus-per-task": ("ntasks", "gpus", "nodes", "nodelist"),
    "gpus-per-socket": ("sockets-per-node", "extra-node-info"),
    "mem-per-gpu": (*_ANY_GPUS, "ntasks-per-gpu", "ntasks-per-tres", "exclusive"),
    "cpus-per-gpu": (*_ANY_GPUS, "ntasks-per-gpu", "ntasks-per-tres", "exclusive"),
}


def mail_events(text: str) -> set[str]:
    words = set(text.upper().split(","))
    if "NONE" in words:
        return set()
    events = (words & {*_MAIL_ALL, *_MAIL_OTHERS}) | set(_MAIL_ALL if "ALL" in words else ())
    if not events:
        raise ValueError("it takes BEGIN, END, FAIL, REQUEUE, ALL or NONE")
    return events


def _regex(pattern: str, words: str) -> Callable[[str], None]:
    def check(text: str) -> None:
        if len(text) < 5000 and not re.fullmatch(pattern, text, re.IGNORECASE | re.ASCII):
            raise ValueError(f"it takes {words}")

    return check


def _list_of(item: str) -> str:
    return rf"(?:{item})(?:,(?:{item}))*"


_COUNTS = """cores-per-socket cpus-per-gpu cpus-per-task mincpus ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node
ntasks-per-socket ntasks-per-tres sockets-per-node thread-spec threads-per-core"""
_RULES: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("time", "time-min", "delay-boot"), values.parse_minutes),
    **dict.fromkeys(("mem", "mem-per-cpu", "mem-per-gpu", "tmp"), values.parse_mib),
    **dict.fromkeys(_COUNTS.split(), values.parse_count),
    **dict.fromkeys(("core-spec", "resv-ports"), partial(values.parse_count, least=0)),
    **dict.fromkeys(("nodelist", "exclude"), values.expand_hosts),
    **dict.fromkeys(("begin", "deadline"), _regex(_MOMENT, "a time such as 16:00, now+1hour or 2030-01-20T12:30")),
    **dict.fromkeys(("uid", "gid"), _regex("(?!)", "effect only for root. Remove it")),
    "nodes": lambda text: values.parse_nodes(text or "none"),
    "mail-type": mail_events,
    "acctg-freq": _regex(_list_of(r"(?:(?:task|energy|network|filesystem)=)?\d.*?") + "|", "seconds, as in task=30"),
    "cpu-freq": _regex(
        rf"{_GOVERNOR}|{_FREQUENCY}(?:-{_FREQUENCY}:{_GOVERNOR})?|", "low, medium, high, kilohertz or a governor"
    ),
    "distribution": _regex(rf"plane=\d+.*|(?:{_LAYOUT})(?:,(?:no)?pack)?", "block, cyclic, plane=N or arbitrary"),
    "exclusive": _regex("|exclusive|oversubscribe|user|mcs|topo", "no value, or user, mcs or topo"),
    "extra-node-info": _regex(r"(?:\*|\d+[km]?(?:-\d+[km]?)?|)(?::(?:\*|\d+(?:-\d+)?|)){0,2}", "SOCKETS:CORES:THREADS"),
    "get-user-env": _regex(r"\d*(?:[sl].*)?", "no value, or a number of seconds"),
    "gpu-bind": _regex(_GPU_BINDING + "|verbose", "closest, none, single:N, per_task:N, map_gpu:… or mask_gpu:…"),
    "gpu-freq": _regex(_list_of(rf"verbose|(?:\w+=)?{_FREQUENCY}"), "low, medium, high or megahertz"),
    "gres-flags": _regex(
        _list_of("(?:disable|enforce)-binding|(?:multiple-tasks|one-task)-per-sharing") + "|",
        "enforce-binding or disable-binding",
    ),
    "hint": _regex(
        _list_of("(?:compute|memory)_bound|(?:no)?multithread"), "compute_bound, memory_bound or nomultithread"
    ),
    "kill-on-invalid-dep": _regex("yes|no", "yes or no"),
    "mem-bind": _regex(
        _list_of("q(?:uiet)?|v(?:erbose)?|p(?:refer)?|(?:no)?sort|no(?:ne)?|rank|local|(?:map|mask)_?mem[:=].+"),
        "local, rank, none, map_mem:… or mask_mem:…",
    ),
    "no-kill": _regex("|set|off|no", "no value, or off"),
    "oom-kill-step": _regex("|0|1", "0 or 1"),
    "open-mode": _regex("[at].*", "append or truncate"),
    "priority": _regex(r"(?!-0*[1-9]|\d{11}).*", "a number from 0 up, or TOP"),
    "profile": _regex(".*(?:none|all|energy|task|lustre|network).*", "all, none, energy, task, lustre or network"),
    "segment": _regex(_UP_TO_65535 + "|", "a number of nodes"),
    "signal": _regex(
        rf"R?B?R?:?(?:0*[1-9]\d*|(?:SIG)?(?:{_SIGNALS}))(?:@{_UP_TO_65535}?)?", "a signal and seconds, as in B:USR1@120"
    ),
    "switches": _regex(r"\+?0*[1-9]\d{0,8}(?:@.*)?", "a count, and perhaps @ and a time"),
    "wait-all-nodes": _regex("0|1|", "0 or 1"),
}
_GPUS = r"(?:[^:,]*:)?\+?\d+[kmgtp]?|[^:,\d-][^:,]*|\d[^:,]*[^\d:,][^:,]*"
_DEPENDENCY = r"singleton|\d+|(?:after(?:any|burstbuffer|corr|notok|ok)?|expand)(?::[\d_*+-]+)+(?:\(\w+\))?"
# sbatch passes these on unread, so only the last of each counts. Every controller refuses a malformed one.
_CONTROLLERS_RULES: dict[str, Callable[[str], object]] = {
    "array": lambda text: text and values.array_tasks(text),
    "dependency": _regex(rf"(?:{_DEPENDENCY})(?:[,?](?:{_DEPENDENCY}))*|", "a condition and a job, as in afterok:1234"),
    "gres": _regex(_list_of(rf"[^:,]+(?::(?:{_GPUS}))?") + ",?|", "a name, a type and a count, as in gpu:a100:2"),
    "tres-bind": _regex(r"gres/.+:.+|", "a binding such as gres/gpu:closest"),
}


def faults(component: list[Directive]) -> Iterator[ScriptError]:
    latest = {directive.name: directive for directive in component}
    ignores_hint = latest.keys() & {"ntasks-per-core", "threads-per-core", "extra-node-info"}
    for directive in (candidate for candidate in component if not (candidate.name == "hint" and ignores_hint)):
        try:
            _RULES.get(directive.name, str)(directive.value)
            if directive is latest[directive.name]:
                _CONTROLLERS_RULES.get(directive.name, str)(directive.value)
        except ValueError as error:
            message = f"--{directive.name}={directive.value[:60]} is not valid: {error}."
            yield ScriptError(directive.line, message, "bad-value")
    for names in _EXCLUSIVE:
        given = sorted((latest[name] for name in names if name in latest), key=lambda option: option.words[0].start)
        if len(given) > 1:
            message = f"--{given[0].name} and --{given[1].name} exclude each other. Keep one."
            yield ScriptError(given[1].line, message, "conflicting-options")
    for name, others in _REQUIRES_ONE_OF.items():
        if (
            name in latest
            and re.search(r"(^|:)0*[1-9]\d*[KMGT]?B?$", latest[name].value.upper())
            and not latest.keys() & set(others)
        ):
            yield ScriptError(latest[name].line, f"--{name} needs --{others[0]} beside it.", "missing-option")


def is_valid(directive: Directive) -> bool:
    return all(fault.code != "bad-value" for fault in faults([directive]))
