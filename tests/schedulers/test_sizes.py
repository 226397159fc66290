import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from schedulers.local.shell import LocalShell
from schedulers.shell import sizes
from tests.schedulers.test_ssh import shell, strict_port  # noqa: F401
from tests.support import eventually

NAME = "a log's $(name) *"


def wait_for(readings, wanted):
    deadline = time.monotonic() + 45  # Less than the time after which every size is read anyway.
    while (found := next(readings)) != wanted:
        assert time.monotonic() < deadline, found


@pytest.mark.parametrize("way", ["local", "ssh", "sudo"])
def test_sizes_are_reported_as_a_file_comes_grows_shrinks_and_goes(request, tmp_path, way):
    used = LocalShell(tmp_path) if way == "local" else shell(request.getfixturevalue("lab"), way)
    with closing(sizes.follow(used, [NAME, "/dev/null"], as_user="alice")) as readings:
        for command, size in [("rm -f", -1), ("echo one >", 4), ("echo two >>", 8), ("echo >", 1), ("rm", -1)]:
            used.run(f"{command} {shlex.quote(NAME)}", as_user="alice")
            wait_for(readings, {NAME: size, "/dev/null": sizes.MISSING})


def test_watching_leaves_nothing_behind_on_the_login_node(lab):
    def marks():
        return lab.run("find /tmp -maxdepth 1 -user alice -name 'tmp.*'")

    with closing(sizes.follow(shell(lab), [NAME], as_user="alice")) as readings:
        wait_for(readings, {NAME: sizes.MISSING})
        assert marks()
    eventually(lambda: not marks())


def test_watching_makes_room_where_sshd_has_no_session_left(lab, strict_port):  # noqa: F811
    strict = shell(lab, port=strict_port)
    with strict._pool.channel("alice"), ThreadPoolExecutor() as threads:
        readings = sizes.follow(strict, [NAME], as_user="alice")
        wait_for(readings, {NAME: sizes.MISSING})
        threads.submit(list, readings)
        assert strict.run("echo 7", as_user="alice").text == "7\n"
