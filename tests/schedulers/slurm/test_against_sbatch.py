"""Generated directives, read by the portal and by the lab's sbatch."""

import os
import random
import re

from schedulers.slurm import options, script, values
from schedulers.slurm.editing import set_options

COUNTS = ["1", "2", "+2", "02", "0", "-1", "two", "2.0", "2k", "", "99999999999"]
TIMES = [
    "5",
    "90",
    "1:30",
    "1:30:00",
    "0-1",
    "1-2:30",
    "1-02:03:04",
    "2-",
    "0:0:1",
    "2h",
    "1:2:3:4",
    "1.5",
    "1:",
    ":5",
    "",
]
SIZES = ["800", "2G", "2gb", "2GiB", "1500M", "2048K", "1T", "0", "1.5G", "2 G", "G", "-1", "2B", "2GBs", ""]
MOMENTS = [
    "now+1hour",
    "now+90",
    "now+2days",
    "now+1h",
    "16:00",
    "4:00PM",
    "25:00",
    "tomorrow",
    "2037-01-20T12:30:00",
    "soon",
    "",
]
TEXTS = ["a", "two words", "it's", 'say "x"', "a#b", "$HOME", "é–“x”", "--hold", "a=b", "back\\slash", "-", ""]
VALUES = {
    **dict.fromkeys(
        [
            "cores-per-socket",
            "cpus-per-gpu",
            "cpus-per-task",
            "mincpus",
            "ntasks",
            "ntasks-per-core",
            "ntasks-per-gpu",
            "ntasks-per-node",
            "tasks-per-node",
            "ntasks-per-socket",
            "ntasks-per-tres",
            "sockets-per-node",
            "threads-per-core",
            "thread-spec",
            "core-spec",
            "switches",
            "wait-all-nodes",
            "oom-kill-step",
        ],
        COUNTS,
    ),
    **dict.fromkeys(("time", "time-min", "delay-boot"), TIMES),
    **dict.fromkeys(("mem", "mem-per-cpu", "mem-per-gpu", "tmp"), SIZES),
    **dict.fromkeys(("begin", "deadline"), MOMENTS),
    **dict.fromkeys(("nodelist", "exclude"), ("gen-1", "gpu-[1-2]-vm", "a,b", "n[2-1]")),
    **dict.fromkeys(("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket"), ("1", "a100:2", "0", "x")),
    "nodes": ["1", "2", "1-2", "2-1", "1,2", "1-5:2", "0", "x", "1k", "2-", "1.5"],
    "gres": [
        "gpu",
        "gpu:2",
        "gpu:1g.24gb:1",
        "none",
        "gpu:x:y",
        "gpu=1",
        "gpu:1:1g.24gb",
        "gres/gpu:1",
        "gpu:-1",
        "gpu:",
    ],
    "array": ["0-3", "1,2%1", "0-9:3", "[1-2]", "x", "3-1", "1-", "0-3%x", "1..3"],
    "dependency": ["singleton", "afterany:1", "after:1+5?afterany:2", "afterok", "later:1", "afterok:x"],
    "mail-type": ["ALL", "begin,END", "NONE", "END,never", "never", ""],
    "acctg-freq": ["30", "task=5", "task=5,energy=10", "often"],
    "cpu-freq": ["high", "low-high", "low-high:performance", "2400000", "Performance", "fast"],
    "distribution": ["block", "cyclic:block", "*:*", "block,pack", "block:block:fcyclic", "round"],
    "exclusive": ["user", "mcs", "yes"],
    "extra-node-info": ["1", "1:2", "1:*:1", "1-2:2", "x"],
    "get-user-env": ["10", "10L", "x"],
    "gpu-bind": ["closest", "single:1", "verbose,per_task:1", "map_gpu:0,1", "none", "tight"],
    "gpu-freq": ["high", "memory=low,medium", "1200", "fast"],
    "gres-flags": ["enforce-binding", "disable-binding", "loose"],
    "hint": ["nomultithread", "compute_bound", "fast"],
    "kill-on-invalid-dep": ["yes", "NO", "1"],
    "mem-bind": ["local", "verbose,rank", "map_mem:0", "near"],
    "nice": ["10", "x"],
    "no-kill": ["off", "on"],
    "open-mode": ["append", "t", "write"],
    "priority": ["1", "TOP", "-5"],
    "profile": ["all", "task,energy", "much"],
    "segment": ["1", "x"],
    "signal": ["USR1", "B:SIGUSR1@120", "10@60", "R:TERM", "BOOM", "USR1@70000", "USR1@x", "0"],
    "tres-bind": ["gres/gpu:closest", "x"],
    "tres-per-task": ["gres/gpu=1"],
    **dict.fromkeys(("uid", "gid"), ("0",)),
}
# These end sbatch early, or their outcome depends on a file or on the cluster's set-up.
LEFT_OUT = {"help", "usage", "version", "autocomplete", "wrap", "quiet", "bbf", "nodefile", "export-file", "resv-ports"}
LEFT_OUT |= {"cluster", "clusters"}
LEFT_TO_THE_CONTROLLER = "--(array|dependency|gres|tres-bind|exclude)=|.* beside it"
NAMES = sorted(options.ALL - LEFT_OUT)
SHORT = {name: letter for letter, name in options.SHORT.items()}
SHOWN_AS_TYPED = ("job-name", "partition", "account", "comment", "array", "qos", "mail-user", "dependency", "gpus")


def spell(rng, name):
    value = rng.choice(VALUES.get(name, TEXTS))
    value = rng.choice([f'"{value}"', f"'{value}'", value.replace(" ", "\\ "), value, value])
    long = "--" + (name[: rng.randint(3, len(name))] if rng.random() < 0.15 and len(name) > 3 else name)
    flag = rng.choice([long, f"-{SHORT[name]}"]) if name in SHORT else long
    if name not in options.REQUIRED and rng.random() < (0.9 if name in options.FLAGS else 0.4):
        return flag
    return flag + rng.choice([*["=" if flag == long else ""] * 8, " ", " ", "\t", " = ", "="]) + value


def generate(rng, first):
    lines = ["#!/bin/sh"]
    for name in [first, *rng.choices([*NAMES, *["job-name", "time", "mem", "cpus-per-task"] * 8], k=rng.randint(0, 2))]:
        start = rng.choice([*["#SBATCH "] * 14, "#SBATCH\t", "#SBATCH", " #SBATCH ", "##SBATCH ", "\n# note\n#SBATCH "])
        if rng.random() < 0.2 and lines[-1].startswith("#SBATCH"):
            start = lines.pop() + " "
        lines.append(start + spell(rng, name) + rng.choice([*[""] * 8, " ", " # why", " ## it's so", "#x"]))
        if rng.random() < 0.03:
            lines.append("true")
    return "\n".join([*lines, "true\n"])


def ask_sbatch(lab, scripts):
    """For each, the options that sbatch read, or None. It lists them only once it has found no fault itself."""
    folder = lab.root / "tmp/generated"
    folder.mkdir(exist_ok=True)
    for number, text in enumerate(scripts):
        (folder / str(number)).write_text(text)
    loop = f"for n in $(seq 0 {len(scripts) - 1}); do echo @@@; sbatch -v --test-only </tmp/generated/$n 2>&1; done; :"
    for said in lab.run(loop, "alice").split("@@@")[1:]:
        listed = dict(re.findall(r"^sbatch: (\S+) *: (.*)$", said.partition("end of defined")[0], re.MULTILINE))
        yield (listed if "end of defined options" in said else None), said


def differences(text, listed, said):
    request, errors = script.scan(text)
    if errors and listed is not None:  # Left for the controller, which must then have refused it.
        return (
            {} if re.match(LEFT_TO_THE_CONTROLLER, errors[0].message) and "to start at" not in said else {"ok": errors}
        )
    if listed is None:
        return {} if errors or request.unknown else {"refused": said}
    ours = {name: request.text(name) for name in SHOWN_AS_TYPED if name != "job-name" or name in request}
    theirs = {name: listed.get(name, "") for name in ours}
    ours |= {"time": request.minutes, "cpus": request.count("cpus-per-task")}
    theirs |= {
        "time": values.parse_minutes(listed.get("time", "0")),
        "cpus": int(listed.get("cpus-per-task", 0)) or None,
    }
    for name in ("mem", "mem-per-cpu"):
        ours[name] = request.mib(name)
        theirs[name] = values.parse_mib(listed[name].rstrip("?")) if name in listed else None  # It prints zero as 0?.
    return {name: (ours[name], theirs[name]) for name in ours if ours[name] != theirs[name]}


def test_generated_directives_are_read_as_sbatch_reads_them(lab):
    rng = random.Random(int(os.environ.get("TEST_SEED", "1")))
    scripts = [generate(rng, name) for name in NAMES * int(os.environ.get("TEST_ROUNDS", "8"))]
    answers = list(ask_sbatch(lab, scripts))
    wrong = [
        (text, found, said[-150:])
        for text, (listed, said) in zip(scripts, answers, strict=True)
        if (found := differences(text, listed, said))
    ]
    assert not wrong, "\n".join(map(repr, wrong))
    assert 0.25 < sum(listed is None for listed, _said in answers) / len(scripts) < 0.75


def test_every_option_in_sbatchs_help_is_known(lab):
    listed = set(re.findall(r"^ +(?:-\w,? +)?--([a-z-]+)", lab.run("sbatch --help"), re.M))
    assert "gres" in listed
    assert all("unrecognized option" in lab.sbatch("alice", f"--{name}=1") for name in listed - options.ALL)


def test_an_edit_changes_only_its_option():
    rng = random.Random(2)
    readable = [text for text in (generate(rng, name) for name in NAMES * 10) if not script.scan(text)[1]]
    assert len(readable) > 300
    for text in readable:
        before = {name: each.value for name, each in script.parse(text).directives.items()}
        gone = rng.choice([*before, "wckey"])
        if any(name.endswith(("-gpu", "-task", "-socket", "hint")) for name in before if name != gone):
            continue  # What is left might need what went.
        changes = {gone: None, "job-name": 'a "new" #name'}
        after = script.parse(set_options(text, changes)).directives
        assert {name: each.value for name, each in after.items()} == {
            name: value for name, value in (before | changes).items() if value is not None
        }, text


def test_an_edit_keeps_comments_and_neighbours():
    text = "#!/bin/sh\n#SBATCH -Hc 2 --mem-per-cpu 1G ## small\n#SBATCH -t 5\n\n# run\ntrue\n"
    assert set_options(text, {"cpus-per-task": "4", "mem": "8G", "time": None}) == (
        "#!/bin/sh\n#SBATCH --hold --cpus-per-task=4 ## small\n#SBATCH --mem=8G\n\n# run\ntrue\n"
    )
