"""The kubelet's part, played for every node. A test says what a job's container does, and nothing is run.

Unasked, it does two things that a kubelet does: it ends a pod that is deleted, and one that is past its deadline.
"""

import re
import ssl
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support import eventually, free_port


def _time(seconds_ago=0):
    return (datetime.now(UTC) - timedelta(seconds=seconds_ago)).strftime("%Y-%m-%dT%H:%M:%SZ")


def _log_path(pod):
    return "/containerLogs/{namespace}/{name}/".format(**pod["metadata"]) + pod["spec"]["containers"][0]["name"]


def _served(entries, query):
    """As the kubelet does, it picks entries by their time, and stamps only those that begin a line."""
    since, text = datetime.fromisoformat(query.get("sinceTime", "1970-01-01T00:00:00Z")), b""
    is_new_line = True
    for moment, entry in entries:
        if moment >= since:
            is_stamped = is_new_line and query.get("timestamps") == "true"
            text += moment.strftime("%Y-%m-%dT%H:%M:%S.%f000Z ").encode() * is_stamped + entry
        is_new_line = entry.endswith(b"\n")
    return text


def _path(pod):
    return "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])


class Kubelet:
    def __init__(self, cluster, certificate_file, key_file):
        self.port = free_port()
        self._cluster = cluster
        self._logs = {}  # By container: each run's entries, with their times.
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(certificate_file, key_file)

    def pod(self, job_id):
        """The job's unfinished pod, once the scheduler has bound it to a node."""
        selectors = {
            "labelSelector": f"gpu-portal/id={job_id}",
            "fieldSelector": "spec.nodeName!=,status.phase!=Failed,status.phase!=Succeeded",
        }
        return eventually(lambda: self._cluster.get("/api/v1/pods", **selectors)["items"])[0]

    def start(self, job_id, log=b"", seconds_ago=0):
        pod = self.pod(job_id)
        self._write(pod, log)
        self._report(pod, "Running", {"running": {"startedAt": _time(seconds_ago)}}, startTime=_time(seconds_ago))

    def write(self, job_id, log):
        self._write(self.pod(job_id), log)

    def finish(self, job_id, exit_code=0, log=b"", reason="", ran_seconds=0):
        pod = self.pod(job_id)
        pod["status"].setdefault("startTime", _time(ran_seconds))
        self._write(pod, log)
        self._end(pod, exit_code, reason)

    def hold(self, job_id, reason, message=""):
        """The container waits to start, as for ImagePullBackOff."""
        self._report(self.pod(job_id), "Pending", {"waiting": {"reason": reason, "message": message}})

    def crash_loop(self, job_id, exit_code=1, restarts=3, log=b""):
        pod = self.pod(job_id)
        self._write(pod, log)
        last = {"terminated": {"exitCode": exit_code, "reason": "Error", "startedAt": _time(), "finishedAt": _time()}}
        waiting = {"waiting": {"reason": "CrashLoopBackOff"}}
        self._report(pod, "Running", waiting, {"lastState": last, "restartCount": restarts})

    def restart(self, job_id, log=b""):
        """The container crashes and runs again, with a new log."""
        pod = self.pod(job_id)
        self._logs[_log_path(pod)].append([])
        self._write(pod, log)
        more = {"restartCount": len(self._logs[_log_path(pod)]) - 1}
        self._report(pod, "Running", {"running": {"startedAt": _time()}}, more)

    def rotate(self, job_id):
        self._logs[_log_path(self.pod(job_id))][-1].clear()

    def _write(self, pod, log):
        entries = self._logs.setdefault(_log_path(pod), [[]])[-1]
        entries += [(datetime.now(UTC), line) for line in re.findall(rb"[^\n]*\n|[^\n]+", log)]

    def _end(self, pod, exit_code, why="", **status):
        ended = {
            "exitCode": exit_code,
            "reason": why or ("Error" if exit_code else "Completed"),
            "startedAt": pod["status"].get("startTime", _time()),
            "finishedAt": _time(),
        }
        self._report(pod, "Failed" if exit_code else "Succeeded", {"terminated": ended}, **status)

    def _report(self, pod, phase, state, more=None, **status):
        containers = [
            {"name": each["name"], "image": each["image"], "state": state, **(more or {})}
            for each in pod["spec"]["containers"]
        ]
        known = {"phase": phase, "startTime": pod["status"].get("startTime", _time()), "containerStatuses": containers}
        response = self._cluster.patch(f"{_path(pod)}/status", {"status": known | status})
        assert response.is_success or response.status_code == 404, response.text

    def _tend(self, stopped):
        while not stopped.wait(0.2):
            for pod in self._cluster.get("/api/v1/pods", fieldSelector="spec.nodeName!=")["items"]:
                phase, started = pod["status"]["phase"], pod["status"].get("startTime")
                age = (datetime.now(UTC) - datetime.fromisoformat(started)).total_seconds() if started else 0
                if "deletionTimestamp" in pod["metadata"]:
                    if phase == "Running":
                        self._end(pod, 143)
                    elif phase == "Pending":
                        self._cluster.patch(f"{_path(pod)}/status", {"status": {"phase": "Failed"}})
                    self._cluster.admin.delete(_path(pod), params={"gracePeriodSeconds": 0})
                elif phase == "Running" and age >= pod["spec"].get("activeDeadlineSeconds", float("inf")):
                    self._end(pod, 143, reason="DeadlineExceeded")

    @contextmanager
    def running(self):
        logs = self._logs

        class Logs(BaseHTTPRequestHandler):
            def do_GET(self):
                address = urlsplit(self.path)
                query, runs = dict(parse_qsl(address.query)), logs.get(address.path, [])
                runs = runs[:-1] if query.get("previous") == "true" else runs
                log = _served(runs[-1], query) if runs else None
                self.send_response(400 if log is None else 200)
                self.send_header("Content-Length", str(len(log or b"")))
                self.end_headers()
                self.wfile.write(log or b"")

            def log_message(self, *_):
                pass

        stopped = threading.Event()
        with ThreadingHTTPServer(("127.0.0.1", self.port), Logs) as server:
            server.socket = self._tls.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, daemon=True).start()
            tending = threading.Thread(target=self._tend, args=[stopped], daemon=True)
            tending.start()
            try:
                yield
            finally:
                stopped.set()
                tending.join()
                server.shutdown()
