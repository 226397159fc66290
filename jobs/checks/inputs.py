"""Finds the files that a script needs before it starts, without those that the script itself may make."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from jobs.checks.commands import UNKNOWN, Command
from jobs.checks.problem import Draft

_SETUP = {"module", "ml", "source", ".", "conda", "mamba", "micromamba", "eval", "echo", "printf", "cd", "set", "date"}
_SETUP |= {"hostname", "pwd", "which", "command", "type", "exit", "true", "sleep", "ulimit", "nvidia-smi", "whoami"}
_SETUP |= {"mkdir", "ls", "cat", "id", "printenv", "trap", "test", ":"}
# After any other program, such as a compiler or git, there is no telling which files exist.
_MAKES_NO_PROGRAMS = re.compile(r"python[\d.]*|pip3?|torchrun|accelerate|deepspeed|Rscript|julia")
_INTERPRETER = re.compile(r"python[\d.]*|torchrun|accelerate|deepspeed|Rscript|julia|bash|sh|perl|nvcc|gcc|g\+\+")
_PROGRAM = re.compile(r"[^-=][^=\s]*\.(?:py|sh|R|jl|pl|cu|c|cpp)")
_DATA_OPTION = re.compile(r"--(?:data|dataset|input|config|cfg|train|test|val)(?:[-_](?:file|path|csv))?")
_NODE_LOCAL = re.compile(r"/(?:tmp|dev|proc|sys|var|run|usr|opt|bin|etc|local\w*|\w*scratch[-_]?local|lscratch)(?:/|$)")
MAX_INPUTS = 40


@dataclass(frozen=True)
class Input:
    line: int
    written: str
    path: str  # It is absolute, under ~, or relative to the job's working folder.
    is_program: bool = False


def is_setup_command(command: Command) -> bool:
    return command.name in _SETUP


def find(draft: Draft) -> list[Input]:
    # The form's container is started after its command, which is a function, has been read.
    starts = (command for command in draft.shell.commands if command.source.startswith('"$runtime" exec'))
    images = ((command.line, word) for command in starts for word in command.words if word.endswith(".sif"))
    found = [Input(line, word, word) for line, word in images if not _NODE_LOCAL.match(word)][:1]
    folder: str | None = ""
    has_run = False
    code = draft.shell.code
    for command in draft.shell.commands[:200]:
        if len(found) >= MAX_INPUTS:
            break
        earlier = "\n".join(draft.lines[draft.request.header_lines : command.line - 1])
        made_here = re.search(r"mkdir|>|venv|create|-o ", code[command.line - 1].partition(command.words[0])[0])
        for written, path, is_program in _needed_files(command) if command.is_certain and not made_here else ():
            if command.is_contained and path.startswith("/"):
                path = path[1:] if folder == "" and path.startswith(("/code/", "/data/", "/results/")) else UNKNOWN
            parts = _parts(path)
            is_rooted = path.startswith(("/", "~/"))
            if UNKNOWN in path or not parts or _NODE_LOCAL.match(path) or (folder is None and not is_rooted):
                continue
            if not _may_make(earlier, parts) and (is_program or not has_run) and len(found) < MAX_INPUTS:
                where = path if is_rooted else posixpath.join(folder or "", path)
                found.append(Input(command.line_of(written), written, where, is_program))
        if command.name in ("cd", "pushd", "popd"):
            is_made = made_here or _may_make(earlier, _parts(command.words[-1]))
            folder = None if is_made else _folder_after_cd(draft, folder, command)
        elif not (is_setup_command(command) or _MAKES_NO_PROGRAMS.fullmatch(command.name)):
            break
        has_run |= not is_setup_command(command)
    return found


def _parts(path: str) -> list[str]:
    return [part for part in path.split("/") if part not in ("", ".", "..", "~", "bin", "activate", "home")]


def _may_make(earlier: str, parts: list[str]) -> bool:
    makers = (
        line for line in earlier.split("\n") if re.search(r"mkdir|>|venv |create|build|pull|--out|-o |touch", line)
    )
    return any(part in line for line in makers for part in parts)


def _folder_after_cd(draft: Draft, folder: str | None, command: Command) -> str | None:
    target = command.words[-1] if len(command.words) > 1 else "~"
    if "SLURM_SUBMIT_DIR" in command.source and "/" not in command.source and "chdir" not in draft.request:
        return ""
    is_unknown = UNKNOWN in target or target == "-" or command.name == "popd"
    if is_unknown or not command.is_certain or _NODE_LOCAL.match(target):
        return None
    return target if target.startswith(("/", "~")) else None if folder is None else posixpath.join(folder, target)


def _needed_files(command: Command) -> Iterator[tuple[str, str, bool]]:
    """Yield each file as it is written, with its path on the cluster and whether it is a program."""
    words = command.words
    yield from ((path, path, False) for path in command.inputs)
    if command.name in ("source", ".", "cd") and len(words) > 1 and (command.name == "cd" or "/" in words[1]):
        if words[1] not in ("-", "--") and not words[1].endswith(("rc", "profile")):
            yield words[1], words[1], False
    elif command.name in ("singularity", "apptainer"):
        yield from _container_files(command)
    else:
        yield from ((path, path, is_program) for path, is_program in _file_arguments(words))


def _file_arguments(words: list[str]) -> Iterator[tuple[str, bool]]:
    if "/" in words[0]:
        yield words[0], True
    if _INTERPRETER.fullmatch(posixpath.basename(words[0])) and not {"-m", "-c", "-"} & set(words[1:3]):
        yield from [(word, True) for word in words[1:] if _PROGRAM.fullmatch(word)][:1]
    split = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    for option, value in pairwise(split):
        is_file = re.search(r"\.(?:csv|tsv|json|jsonl|ya?ml|toml|txt|np[yz]|h5|parquet)$", value) and "://" not in value
        if is_file and (_DATA_OPTION.fullmatch(option) or (option == "-r" and "install" in split)):
            yield value, False


def _container_files(command: Command) -> Iterator[tuple[str, str, bool]]:
    words = command.words
    image = next((index for index, word in enumerate(words) if word.endswith(".sif")), None)
    if image is None or words[1] not in ("exec", "run"):
        return
    yield words[image], words[image], False
    binds, inner = {}, words[image + 1 :]
    for option, value in pairwise(words[:image]):
        for outside, _, inside in (bind.partition(":") for bind in value.split(",") if option in ("-B", "--bind")):
            binds[inside.partition(":")[0] or outside] = outside
            yield outside, outside, False
    for written, is_program in _file_arguments(inner) if inner else ():
        for inside, outside in binds.items():
            if written.startswith(f"{inside}/"):
                yield written, outside + written.removeprefix(inside), is_program
