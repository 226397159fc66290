import http.server
import threading

import pytest

from workspace.files.place import Place

GIT = "git -c user.name=A -c user.email=a@example.edu -c init.defaultBranch=main"


def shell(folder, command):
    place = Place.of(folder.client.get("/").context["user"], "")
    result = place.run(f'set -e; cd "$1"; git() {{ command {GIT} "$@"; }}; {command}', folder.name)
    assert result.status == 0, result.stderr


@pytest.fixture
def cloned(request):
    folder = request.getfixturevalue(getattr(request, "param", "trial"))
    first = "echo 1 >a; echo 1 >b; echo '*.log' >.gitignore; git add .; git commit -qm First"
    shell(folder, f"git init -q origin; (cd origin; {first}); git clone -q origin own")
    return folder


@pytest.mark.parametrize("cloned", ["trial", pytest.param("on_lab", marks=pytest.mark.lab)], indirect=True)
def test_status_and_a_pull_that_replaces_nothing_of_one_s_own(cloned):
    shell(cloned, "cd origin; echo 2 >a; echo theirs >x.log; git add -f .; git commit -qm Second")
    shell(cloned, "cd own; mkdir sub; echo >'sub/n é'; rm b; echo mine >x.log")
    assert "Git status" in cloned.get("", "own/sub").text
    refused = cloned.press("git/", "own/sub", "Pull")
    status = refused.context["status"]
    assert "would replace your own work" in refused.text
    assert (status.branch, status.upstream, status.behind, status.commit[-5:]) == ("main", "origin/main", 1, "First")
    assert [(change.path, change.kind) for change in status.changes] == [("b", "deleted"), ("sub/", "untracked")]
    (cloned.path / "own/x.log").unlink()
    assert "Pulled 1 new commit." in cloned.press("git/", "own", "Pull").text
    assert (cloned.path / "own/a").read_text() == "2\n"


def test_a_repository_that_others_can_write_runs_none_of_its_programs(cloned):
    mark = f"touch {cloned.path}/ran"
    settings = f"git config core.fsmonitor '{mark}'; git config filter.x.clean '{mark}; cat'"
    shell(
        cloned, f"cd own; {settings}; echo '* filter=x' >.git/info/attributes; echo 2 >a; chmod 777 .git; chmod 755 ~"
    )
    cloned.get("", "own")
    assert [change.path for change in cloned.get("git/", "own").context["status"].changes] == ["a"]
    assert "Other people can change" in str(cloned.client.post(cloned.url("git/", "own")).context["trouble"])
    assert not (cloned.path / "ran").exists()
    shell(cloned, "cd own; git status")
    assert (cloned.path / "ran").exists()


def test_a_server_that_asks_for_a_password_gets_no_wait(cloned):
    class Asks(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Asks) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/r"
        shell(cloned, f"cd own; git remote set-url origin {address}; git config core.askPass /bin/cat")
        page = cloned.press("git/", "own", "Pull").text
        server.shutdown()
    assert "Nothing was fetched" in page
    assert "terminal prompts disabled" in page
