"""This module declares the client's commands and flags. Each runs from the module of its name in commands/."""

import argparse
import math
from datetime import date
from typing import Any

COMMANDS = ("login", "logout", "run", "submit", "jobs", "logs", "cancel", "fetch", "hand-in", "resources", "usage")
_JOB_HELP = "the start of its id, or the scheduler's number"


def _count(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 2**31):
        raise argparse.ArgumentTypeError("give a whole number above 0")
    return int(text)


def _amount(text: str) -> float:
    try:
        if math.isfinite(amount := float(text)) and amount >= 0:
            return amount
    except ValueError:
        pass
    raise argparse.ArgumentTypeError("give a number, such as 1 or 0.5")


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError("write the day as year-month-day, such as 2031-04-30") from None


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError("write it as NAME=VALUE")
    return name, value


def add_to(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    def add(name: str, summary: str, **options: Any) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary[0].upper() + summary[1:] + ".", **options)
        if name not in ("logout", "logs"):
            command.add_argument("--json", action="store_true", help="print the result as JSON")
        if name in ("run", "submit", "jobs", "resources", "usage"):
            command.add_argument("--cluster", default="", help="its name")
        if name in ("run", "submit"):
            about = "give it this secret, stored on the portal; can be repeated"
            command.add_argument("--secret", action="append", default=[], metavar="NAME", help=about)
            command.add_argument(
                "--allow-tokens", action="store_true", help="store a token with the job, not as a secret"
            )
        return command

    login = add("login", "connect this computer to a portal, with a token that you paste")
    login.add_argument("url", help="the portal's address")
    login.add_argument("--ca-file", metavar="FILE", help="trust this certificate, in place of the system's")
    add("logout", "forget the token")

    usage = "%(prog)s [OPTIONS] -- COMMAND ..."
    run = add("run", "run a command in a copy of this folder, show its output and exit as it does", usage=usage)
    run.add_argument("--gpus", type=_amount, default=0, metavar="N", help="default: none. Ray takes fractions")
    run.add_argument("--gpu-type", default="", metavar="TYPE")
    run.add_argument("--cpus", type=_amount, metavar="N")
    run.add_argument("--memory", default="", metavar="SIZE", help="such as 16G")
    run.add_argument("--time", default="", help="such as 30m, 2h or 1:30:00")
    run.add_argument(
        "--keep-going", action="store_true", help="on Slurm, start it again at each limit until it is done"
    )
    run.add_argument("--total", default="", metavar="TIME", help="with --keep-going, the most for all legs together")
    run.add_argument(
        "--saves-in", default="", metavar="FOLDER", help="with --keep-going, where it saves on the cluster"
    )
    run.add_argument("--name", default="")
    run.add_argument("--account", default="", help="the course or project to charge")
    run.add_argument("--image", default="", help="a container image; not on Ray")
    run.add_argument("--pip", action="append", default=[], metavar="PACKAGE", help="install it first; can be repeated")
    run.add_argument("--env", action="append", default=[], type=_variable, metavar="NAME=VALUE", help="can be repeated")
    run.add_argument("--folder", default=".", help="the folder to send (default: this one)")
    run.add_argument("--no-folder", action="store_true", help="send none")
    run.add_argument("--dry-run", action="store_true", help="only list the files that would be sent")
    run.add_argument("-d", "--detach", action="store_true", help="do not wait for it")
    run.add_argument("program", nargs=argparse.REMAINDER, metavar="COMMAND")

    submit = add("submit", "submit a batch script, or YAML for Kubernetes")
    submit.add_argument("file", help="- for standard input")
    submit.add_argument("--folder", default="", help="on the cluster, where sbatch is run (default: your home)")
    submit.add_argument("-f", "--follow", action="store_true", help="show its output, and exit as it does")

    jobs = add("jobs", "list your jobs, newest first")
    jobs.add_argument("job", nargs="?", help=f"show only this one: {_JOB_HELP}")
    jobs.add_argument("--live", action="store_true", help="only those that have not ended")
    jobs.add_argument("--limit", type=_count, default=20, metavar="N", help="default: 20")

    logs = add("logs", "print a job's output")
    logs.add_argument("job", help=_JOB_HELP)
    logs.add_argument("-f", "--follow", action="store_true", help="go on until it ends")
    logs.add_argument("--task", default="", help="an array's index")

    cancel = add("cancel", "cancel jobs")
    cancel.add_argument("job", nargs="*", help=_JOB_HELP)
    cancel.add_argument("--all", action="store_true", help="all that you sent through the portal")
    cancel.add_argument("--waiting", action="store_true", help="those of them that have not started")
    cancel.add_argument("--with-shell", action="store_true", help="with either, also those that you sent with sbatch")

    fetch = add("fetch", "download the files that a job wrote")
    fetch.add_argument("job", help=_JOB_HELP)
    fetch.add_argument("path", nargs="*", help="these files or folders instead, from the job's folder")
    fetch.add_argument("--to", default=".", metavar="FOLDER", help="default: this one")
    fetch.add_argument("--replace", action="store_true", help="overwrite files that are here already")

    hand_in = add("hand-in", "hand in this folder for an assignment, or list the assignments")
    hand_in.add_argument("assignment", nargs="?", help="its title, or its folder's name on the cluster")
    hand_in.add_argument("--folder", default=".", help="the folder to hand in (default: this one)")
    hand_in.add_argument("--dry-run", action="store_true", help="only list the files that would go")

    add("resources", "print each node's GPUs, CPUs and memory")

    use = add("usage", "print the cluster's use. Only admins and a project's leads get more than their own")
    groupings = ("account", "department", "user", "partition", "gpu", "month")
    use.add_argument("--by", choices=groupings, default="account", help="default: account")
    use.add_argument("--from", dest="first", type=_day, metavar="DAY", help="default: the start of the history")
    use.add_argument("--to", dest="last", type=_day, metavar="DAY", help="the last day that counts (default: today)")
    use.add_argument("--account", default="", help="only this account, and those beneath it")
