import filecmp
import posixpath
import shutil
import tempfile
import zipfile
from argparse import Namespace
from pathlib import Path, PureWindowsPath

from gpu_portal_client import following, output
from gpu_portal_client.connection import Json, Portal
from gpu_portal_client.errors import Failure

MAX_LISTED = 1000  # The portal lists at most this many of the files that a job wrote.


def run(arguments: Namespace) -> None:
    portal, target = Portal(), Path(arguments.to).expanduser()
    job = following.find(portal, arguments.job)
    wanted = _files_to_fetch(portal, job, arguments.path)
    target.mkdir(parents=True, exist_ok=True)
    # Files are staged beside the target, so that each file appears whole, and none does if one would be lost.
    with tempfile.TemporaryDirectory(prefix=".fetch-", dir=target) as folder:
        stage = Path(folder)
        for path, name in wanted.items():
            _download(portal, job["cluster"], path, stage, name)
        names = sorted(file.relative_to(stage) for file in stage.rglob("*") if file.is_file())
        for file in names:
            local = target / file
            if local.is_dir() or (
                local.exists() and not (arguments.replace or filecmp.cmp(local, stage / file, False))
            ):
                raise Failure(f"{local} is here already, and differs. Add --replace, or --to another folder.", "exists")
        for subfolder in filter(Path.is_dir, stage.rglob("*")):
            (target / subfolder.relative_to(stage)).mkdir(parents=True, exist_ok=True)
        for file in names:
            (stage / file).replace(target / file)
    if arguments.json:
        output.print_json([str(target / file) for file in names])
    else:
        print(*(output.plain(target / file) for file in names), sep="\n")


def _files_to_fetch(portal: Portal, job: Json, paths: list[str]) -> dict[str, str]:
    """Return the local name for each path on the cluster. An empty name keeps the one that it has there."""
    kinds = {row["name"]: row["kind"] for row in portal.items("clusters")}
    if kinds.get(job["cluster"], "slurm") != "slurm":
        raise Failure(
            f"{job['cluster']} keeps no files of a job. Its output is there: gpu-portal logs {following.short(job)}"
        )
    if not job["folder"] or (job["state"] in following.LIVE and not paths):
        raise Failure(
            f"The job is {job['state']}. Once it has run, its files can be fetched; while it runs, name them."
        )
    if paths:
        return {path if path.startswith("~") else posixpath.join(job["folder"], path): "" for path in paths}
    written = portal.items(f"jobs/{job['id']}/files")
    if not written:
        raise Failure(f"No file in {job['folder']} was last changed while the job ran. Name the ones that you want.")
    if len(written) >= MAX_LISTED:
        output.say(f"These are the first {MAX_LISTED} files that it wrote. Name a folder to fetch all that is in it.")
    if any(row.get("is_in_doubt") for row in written):
        output.say("Another job of yours ran in that folder at the same time, so some of these may be its files.")
    return {row["path"]: row["name"] for row in written}


def _download(portal: Portal, cluster: str, path: str, stage: Path, name: str) -> None:
    entry = portal.get("files/entry", cluster=cluster, path=path)
    is_folder, name = entry["kind"] == "folder", name or entry["name"] or "root"
    with (
        portal.open("GET", "files/content", query={"cluster": cluster, "path": path}) as response,
        tempfile.TemporaryFile(dir=stage) if is_folder else _staged_path(stage, name).open("wb") as file,
        output.progress(name, None if is_folder else entry["size"]) as bar,
    ):
        for piece in portal.pieces(response):
            bar.update(file.write(piece))
        if is_folder:
            try:
                with zipfile.ZipFile(file) as archive:
                    for member in archive.infolist():
                        if member.is_dir():
                            _staged_path(stage, member.filename).mkdir(exist_ok=True)
                            continue
                        with archive.open(member) as source, _staged_path(stage, member.filename).open("wb") as copy:
                            shutil.copyfileobj(source, copy)
            except zipfile.BadZipFile:
                raise Failure(f"{path} arrived damaged. Fetch it again.") from None


def _staged_path(stage: Path, name: str) -> Path:
    """Return a safe path in the staging folder. The name is read as on Windows, which knows both kinds of slash."""
    if not name or PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
        raise Failure(f"{name!r} cannot be a file's name here. Rename it on the cluster.")
    (stage / name).parent.mkdir(parents=True, exist_ok=True)
    return stage / name
