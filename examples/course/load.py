#!/usr/bin/env python3
"""Load the example into a course that you teach: its data set, and two draft assignments with their graders."""

import argparse
import base64
import io
import json
import sys
import zipfile
from datetime import date, datetime, time, timedelta
from pathlib import Path
from random import Random, SystemRandom
from typing import Any

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "client"))  # The portal's client needs only Python.

import make_data  # noqa: E402

from gpu_portal_client.connection import Json, Portal  # noqa: E402
from gpu_portal_client.errors import Failure  # noqa: E402

TITLES = NEIGHBOURS, CONTEST = "Nearest neighbours", "Shape contest"
SIZE = {"cpus": 2, "memory": "4 GB"}


class Loader:
    def __init__(self, course_id: int, environment: str, seed: str | None) -> None:
        self.portal, self.route = Portal(), f"courses/{course_id}"
        self.course = self.portal.get(self.route)
        self.space = self._find_space()
        self.environment = self._find_environment(environment)
        self.random = SystemRandom() if seed is None else Random(seed)
        self.made: list[str] = []

    def load(self) -> None:
        if taken := {task["title"] for task in self.portal.items(f"{self.route}/assignments")} & set(TITLES):
            raise Failure(f"The course has “{min(taken)}” already. Delete or rename it to load the example again.")
        try:
            self._add_neighbours()
            self._add_contest()
            self._add_data()
        except Failure:
            for route in self.made:
                self.portal.open("DELETE", route).close()
            raise

    def _add_data(self) -> None:
        folder = f"{self.space['materials']}/data/synthetic-shapes"
        for name, text in {"README.txt": make_data.ABOUT, "train.csv": make_data.labelled(3000, self.random)}.items():
            where = {"cluster": self.space["cluster"], "path": f"{folder}/{name}", "replace": "true"}
            kind = {"Content-Type": "application/octet-stream"}
            self.portal.call("PUT", "files/content", query=where, body=text.encode(), headers=kind)

    def _add_neighbours(self) -> None:
        self._add(
            "neighbours",
            {"title": NEIGHBOURS, "kind": "notebook", "notebook": self._settings() | {"time": "1h"}},
            self._deadline(weeks=2) | {"points": 10, "required": ["neighbours.ipynb", "course.py"]},
            {"unseen.csv": make_data.labelled(300, self.random)},
        )

    def _add_contest(self) -> None:
        job = self._settings() | {"name": "shape-contest", "command": "python3 train.py", "time": "15m"}
        rules = {"points": 20, "by_team": True, "attempts": 10, "required": ["predict.py", "model.json", "course.py"]}
        ranked = make_data.pictures(1000, self.random)
        tests = {name: make_data.labelled(500, self.random) for name in ("seen.csv", "unseen.csv")}
        tests["leaderboard/inputs/pictures.csv"] = make_data.as_csv([pixels for _label, pixels in ranked])
        tests["leaderboard/labels"] = make_data.as_csv([[label] for label, _pixels in ranked])
        route = self._add("contest", {"title": CONTEST, "job": job}, self._deadline(weeks=4) | rules, tests)
        self._send("PATCH", f"{route}/leaderboard", {"ranks_by": "highest", "heading": "Per cent right"})
        if self.portal.get(f"{self.route}/hand-in-policy")["team_size"] is None:
            self._send("PATCH", f"{self.route}/hand-in-policy", {"team_size": 3})

    def _add(self, name: str, assignment: Json, rules: Json, tests: dict[str, str]) -> str:
        """Add the assignment of that folder as a draft, and return its route."""
        helper = _text("common/course.py").replace('"@MATERIALS@"', repr(self.space["materials"]))
        files = {"starters": _zipped(f"{name}/starters", {"course.py": helper})}
        given = assignment | files | {"instructions": _text(f"{name}/instructions.md"), "is_published": False}
        task = self._send("POST", f"{self.route}/assignments", given)
        self.made.append(route := f"{self.route}/assignments/{task['id']}")
        self._send("PATCH", f"{route}/rules", rules)
        archive = _zipped(f"{name}/grader", tests | {"grading.py": _text("common/grading.py")})
        grader = {"archive": archive, "environment": self.environment["path"], "time": "7m"}
        self._send("PATCH", f"{route}/grader", SIZE | grader)
        return route

    def _settings(self) -> Json:
        return SIZE | {"environment_kind": self.environment["kind"], "environment": self.environment["path"]}

    def _deadline(self, weeks: int) -> Json:
        """Return times in the course's zone. Late work is taken for three days, and loses a tenth for each."""
        today = datetime.now().astimezone().date()
        day = max(today, date.fromisoformat(self.course["starts_on"])) + timedelta(weeks=weeks)
        due, last = datetime.combine(day, time(23, 59)), date.fromisoformat(self.course["ends_on"])
        times = {"due_at": due, "closes_at": due + timedelta(days=3)}
        end = datetime.combine(last, due.time())
        return {name: min(moment, end).isoformat() for name, moment in times.items()} | {"late_percent": 10}

    def _find_space(self) -> Json:
        for space in self.portal.items("spaces"):
            if space["id"] == self.course["space_id"] and space["is_staff"]:
                return space
        raise Failure("You cannot fill this course's space. Its Space page says why, or that it is still being made.")

    def _find_environment(self, name: str) -> Json:
        for item in self.space["contents"]:
            if item["kind"] in ("venv", "conda") and item["name"] == name:
                return dict(item)
        raise Failure(f"The course's Space page lists no environment “{name}”. Make it there, or give --environment.")

    def _send(self, method: str, route: str, body: dict[str, Any]) -> Json:
        kind = {"Content-Type": "application/json"}
        return self.portal.call(method, route, body=json.dumps(body).encode(), headers=kind)


def _text(path: str) -> str:
    return (HERE / path).read_text(encoding="utf-8")


def _zipped(folder: str, more: dict[str, str]) -> str:
    """Return a zip of the folder and of more files, in base64."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted((HERE / folder).rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                archive.writestr(path.relative_to(HERE / folder).as_posix(), path.read_bytes())
        for name, text in more.items():
            archive.writestr(name, text)
    return base64.b64encode(buffer.getvalue()).decode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("course", type=int, help="the number in the course's address, as in /courses/7/")
    parser.add_argument("--environment", default="ml", help="its name in the course's space (default: ml)")
    parser.add_argument("--seed", help="for the same pictures each time. Whoever knows it can make the hidden ones")
    given = parser.parse_args()
    try:
        (loader := Loader(given.course, given.environment, given.seed)).load()
    except Failure as error:
        sys.exit(f"The example was not loaded. {error}")
    for title, route in zip(TITLES, loader.made, strict=True):
        print(f"{title} is a draft at {loader.portal.url}/{route}/")


if __name__ == "__main__":
    main()
