"""Markup, quotes and line breaks in what a Ray or Kubernetes job is given, and in what it prints."""

import shlex

from jobs.models import Job
from jobs.workloads.forms import DEFAULTS
from tests.support.crawling import crawl, through
from tests.support.hostile import HOSTILE, faults_of

LINE = HOSTILE.partition("\r")[0]
MUST_SHOW_IT = {"jobs:index", "jobs:detail", "jobs:log", "workloads:new", "workloads:events"}


def test_it_stays_text_on_the_way_to_the_cluster_and_back(app, ray, kubernetes):
    app.use_clusters(ray.site_text(), kubernetes.site_text())
    admin, jobs = app.browser(app.user("chief", admin=True)), {}
    command = f'echo {shlex.quote(HOSTILE)}; printf "got %s" "$WORDS"; exit 1'
    fields = DEFAULTS | {"name": LINE, "command": command, "variables": f"WORDS={LINE}", "image": "busybox"}
    for name in ("ray", "kubernetes"):
        sent = admin.post("/workloads/new/", fields | {"cluster": name, "_once": name})
        assert sent.status_code == 302, sent.context["form"].errors
        jobs[name] = Job.objects.get(cluster=name)
    app.until(jobs["ray"], "failed")
    assert f"got {LINE}" in through(admin)(f"/jobs/{jobs['ray'].pk}/log/stdout/download/")[2]
    pod = app.until(jobs["kubernetes"], "queued").remote_id
    shown, faults = set(), set()

    def look():
        app.tick()
        for start in ("/", *(job.get_absolute_url() for job in jobs.values())):
            for page in crawl(through(admin), [start], within=("home", "jobs:", "workloads:", "monitor:")):
                faults.update(f"{page.url}: {fault}" for fault in faults_of(page))
                shown.update([page.route] * ("z-z" in page.text))

    kubernetes.kubelet.hold(pod, "ImagePullBackOff", HOSTILE)
    look()
    kubernetes.kubelet.finish(pod, 1, HOSTILE.encode())
    app.until(jobs["kubernetes"], "failed")
    look()
    assert (faults, MUST_SHOW_IT - shown) == (set(), set())
