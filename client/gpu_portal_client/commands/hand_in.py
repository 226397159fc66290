import io
import secrets
import zipfile
from argparse import Namespace
from datetime import datetime
from pathlib import Path

from gpu_portal_client import handed_files, output
from gpu_portal_client.connection import Json, Portal, retry
from gpu_portal_client.errors import Failure

RESEND_SECONDS = 15 * 60  # The portal honours the time of the first try for this long.


def run(arguments: Namespace) -> None:
    portal = Portal()
    tasks = retry(lambda: portal.items("due"), 30)
    if not arguments.assignment:
        _list(tasks, as_json=arguments.json)
        return
    task = _find(tasks, arguments.assignment)
    folder = Path(arguments.folder).expanduser().resolve()
    choice = _choose(folder, task)
    if arguments.dry_run and arguments.json:
        output.print_json([{"path": path, "size": size} for path, size in choice.files.items()])
    elif arguments.dry_run:
        output.print_table(("BYTES", "FILE"), ((size, path) for path, size in choice.files.items()))
    else:
        route = f"courses/{task['course_id']}/assignments/{task['assignment_id']}/submissions/upload"
        body = _pack(folder, choice)
        headers = {"Content-Type": "application/octet-stream", "Idempotency-Key": secrets.token_hex(16)}
        portal.keep_cookies()  # One holds the time of a try that the database could not store.
        receipt = retry(lambda: portal.call("POST", route, body=body, headers=headers), RESEND_SECONDS)
        if arguments.json:
            output.print_json(receipt)
        else:
            _print_receipt(task, receipt)


def _list(tasks: list[Json], *, as_json: bool) -> None:
    if as_json:
        output.print_json(tasks)
    elif not tasks:
        output.say("None of your courses has an assignment to hand in.")
    else:
        rows = ((task["folder"], task["title"], _local(task["due_at"]), task["hand_ins"]) for task in tasks)
        output.print_table(("ASSIGNMENT", "TITLE", "DUE", "HANDED IN"), rows)


def _find(tasks: list[Json], name: str) -> Json:
    def names(task: Json) -> set[str]:
        return {task["folder"], task["folder"].rpartition("/")[2], task["title"].casefold()}

    found = [task for task in tasks if name.casefold() in names(task)]
    if len(found) == 1:
        return found[0]
    problem = "Several assignments are" if found else "No assignment that you can hand in is"
    choices = ", ".join(task["folder"] for task in found or tasks) or "none"
    raise Failure(f"{problem} called {name!r}. Yours are: {choices}.", "not_found")


def _choose(folder: Path, task: Json) -> handed_files.Choice:
    if Path.home().resolve().is_relative_to(folder):
        raise Failure("This would hand in your whole home folder. Go into the assignment's folder, or add --folder.")
    choice = handed_files.choose_in(str(folder), task["wanted"], task["required"])
    for path, reason in handed_files.notes(choice.left_out).items():
        output.say(f"Left out {path}: {reason}")
    if choice.missing:
        raise Failure(f"{folder} lacks what the assignment requires: {', '.join(choice.missing)}.", "invalid")
    if not choice.files:
        raise Failure(f"{folder} has no file to hand in.", "invalid")
    return choice


def _pack(folder: Path, choice: handed_files.Choice) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in choice.files:
            archive.write(folder / path, path)
    return buffer.getvalue()


def _print_receipt(task: Json, receipt: Json) -> None:
    output.print_table(("SHA-256", "BYTES", "FILE"), ((f["sha256"], f["size"], f["path"]) for f in receipt["files"]))
    days = max((author["days_late"] for author in receipt["authors"]), default=0)
    lost = max((author["penalty"] or 0 for author in receipt["authors"]), default=0)
    timing = f"{days} day{'s' * (days != 1)} late" if days else "too late" if lost else "on time"
    timing += f", which costs {100 * lost:g} % of the mark" * bool(lost)
    print(output.plain(f"Handed in {task['title']} at {_local(receipt['handed_in_at'])}, {timing}: {receipt['url']}"))


def _local(moment: str | None) -> str:
    return datetime.fromisoformat(moment).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z") if moment else ""
