"""Tells the commands that do a job's work from those that prepare it or report on it."""

import re
from bisect import bisect

from tree_sitter import Query, QueryCursor

from jobs.checks.commands import BASH, UNKNOWN, Command, text_of
from jobs.checks.inputs import is_setup_command
from jobs.checks.problem import Draft, once

SETS_UP = re.compile(
    r"(?:module|ml) (?!av|spider)|(?:cd|set) |eval .*\bhook\b|(?:conda|mamba|micromamba) (?:de)?activate\b"
    r"""|(?:source|\.) .*(?:\b(?:de)?activate|conda\.sh|(?:sh|\.\w*)rc)["']?(?!\S)"""
)
MOVES_FILES = re.compile(
    r"(?:wget|curl|aria2c|gdown|rsync|scp|cp|mv|tar|zip|unzip|gzip|gunzip|pigz|git clone|aws s3"
    r"|(?:hf|huggingface-cli|kaggle \w+) download) "
)
COMPILES = re.compile(
    r"(?:cmake|nvcc|gcc|g\+\+|\./configure) (?!.*(?:-run|--target)\b)|make(?: +(?:-j ?\S*|clean|all|install))*$"
)
INSTALLS = re.compile(
    r"(?:conda|mamba|micromamba) (?:env )?(?:create|update|install|remove) |(?:python[\d.]* -m |uv )?pip3? install "
    r"|python[\d.]* -m venv |uv sync\b|(?:apptainer|singularity) (?:pull|build) "
)
_CHORES = re.compile(
    r"(?:git|sed|awk|bc|expr|tail|wait|kill|clear|pushd|popd|read|mapfile|shift|getopts|break|continue|return|shopt|hash"
    r"|deactivate|virtualenv|spack|pip3?|rocm-smi|sbatch|scontrol|squeue|sinfo|sacct|seff|-\S*|\S+ --version) "
    r"|(?:wandb|hf|huggingface-cli) (?!agent)|find (?!.*-exec)|(?:conda|mamba|micromamba) (?!run )|\S+ setup\.py "
    r"|(?:source|\.) (?!(?:\S*/)?(?:run|train|launch)[^/\s]* )|eval (?:\w+=|\W?(?:\$\(|`|\$__conda))"
)
# A small tool often works out a value, such as a free port.
_FINDS_A_VALUE = re.compile(
    r"""\s*(?:export |local )?\w+=["']?(?:\$\(|`)(?!.*(?:python|srun|mpirun|\./|\.(?:py|sh)\b))"""
)
_REPORTS = {"echo", "date", "pwd", "mkdir", "hostname"}
_LISTS = re.compile(r"scontrol show |pip3? (?:freeze|list|show)\b|conda (?:init|info|list|env list)\b")
_MAY_RUN_ANYTHING = {"source", ".", "eval", "conda", "mamba", "micromamba"}
# These are over in a moment.
_QUICK = {"rm", "du", "df", "wc", "ln", "chmod", "touch", "dirname", "basename", "realpath", "readlink", "nproc"}
_QUICK |= {"head", "cut", "grep", "sort", "tr", "tee", "uname", "free", "lscpu", "seq"}
_ONLY_ASKS = re.compile(
    r"python[\d.]* (?:-V|--version|-c .{0,200}print\(.{0,100}(?:version|is_available|device_(?:name|count)).{0,100}$)"
)
_ERREXIT = re.compile(r"(?<!\S)([-+])(?:[a-zA-Z]*e|[a-z]*o errexit)")
_BRANCHES = Query(BASH, "[(if_statement) (case_statement) (list . (test_command))] @branch")


def is_preparation(command: Command) -> bool:
    is_report = command.name in _REPORTS or _LISTS.match(command.source)
    return bool(SETS_UP.match(command.source) or is_report) or "conda shell." in command.source


def may_compute(command: Command) -> bool:
    if is_preparation(command) or command.name in _QUICK or _ONLY_ASKS.match(command.source):
        return False
    is_run = command.name in _MAY_RUN_ANYTHING or re.match("command [^-]", command.source)
    return bool(is_run) or not is_setup_command(command)


def is_script(command: Command) -> bool:
    """Say whether this runs shell commands that cannot be seen here, which may start anything."""
    is_unnamed = command.name == UNKNOWN and not re.search(r"\.py\b|python|torchrun", command.source)
    return command.name in ("bash", "sh", "source", ".", "eval") or command.name.endswith(".sh") or is_unnamed


@once
def _branches(draft: Draft) -> list[range]:
    nodes = QueryCursor(_BRANCHES).captures(draft.shell.root).get("branch", [])
    return [range(node.start_point[0] + 1, node.end_point[0] + 2) for node in nodes]


def may_be_skipped(draft: Draft, number: int) -> bool:
    return draft.shell.is_dead(number) or any(number in branch for branch in _branches(draft))


@once
def programs(draft: Draft) -> list[Command]:
    return [command for command in draft.shell.commands if may_compute(command)]


@once
def main_programs(draft: Draft) -> list[Command]:
    """Return the programs without those that only fetch, build, install, tidy up or submit another job."""
    functions = (node for node in draft.shell.root.children if node.type == "function_definition")
    own = {text_of(node.named_children[0]) for node in functions}  # Their commands are listed where they stand.
    return [one for one in programs(draft) if one.name not in own and not _is_a_chore(one, draft.lines[one.line - 1])]


def _is_a_chore(command: Command, line: str) -> bool:
    plain = " ".join([command.name, *command.words[1:], ""])
    is_known = any(kind.match(command.source) for kind in (MOVES_FILES, COMPILES, INSTALLS))
    is_known = is_known or bool(_CHORES.match(f"{command.source} " if command.name == "eval" else plain))
    return is_known or bool(_FINDS_A_VALUE.match(line[:300]))


def programs_after(draft: Draft, number: int) -> list[Command]:
    return [command for command in programs(draft) if command.line > number]


def runs_one_of(draft: Draft, some: list[Command]) -> bool:
    """Say whether one of these is certain to run, or they end the script and no branch has another program."""
    main, chosen = main_programs(draft), set(map(id, some))
    has_no_other_way = all(command.is_certain or id(command) in chosen for command in main)
    return any(command.is_certain for command in some) or (has_no_other_way and bool(main) and id(main[-1]) in chosen)


@once
def _errexit_switches(draft: Draft) -> list[tuple[int, str]]:
    """Return the line and the sign of each +e, and of each -e that is certain to run."""
    settings = [(one.line, one.source, one.is_certain) for one in draft.shell.commands if one.name == "set"]
    return [
        (line, sign)
        for line, source, is_certain in [(0, draft.lines[0][:200] * draft.text.startswith("#!"), True), *settings]
        for sign in _ERREXIT.findall(source.partition(" -- ")[0])
        if is_certain or sign == "+"
    ]


def stops_on_error(draft: Draft, number: int) -> bool:
    """Say whether `set -e` holds on this line."""
    switches = _errexit_switches(draft)
    above = bisect(switches, number, key=lambda switch: switch[0] + 1)
    return above > 0 and switches[above - 1][1] == "-"


def survives_a_failed_line(draft: Draft, number: int) -> bool:
    """Say whether the script goes on to a program when the command on this line fails."""
    return not stops_on_error(draft, number) and bool(programs_after(draft, number))
