"""An output file with a fixed name is not written over without a word."""

from dataclasses import replace
from uuid import uuid4

from jobs.checks.review import Proposal, apply_fix, review
from jobs.models import Job
from tests.support.people import surname


def test_an_output_file_that_exists_gets_a_warning_and_a_fix_and_holds_nothing_back(app, lab):
    app.use(lab.site())
    browser, name = app.browser("alice"), surname()
    browser.get("/")
    app.tick()

    def proposal(options):
        return Proposal(app.user("alice"), app.cluster, f"#!/bin/bash\n#SBATCH -J {name} {options}\necho hello\n")

    fixed = proposal("-o %x.log -e %x.err")
    assert review(fixed).problems == []
    first = app.until(app.request(fixed.script), "completed")
    assert f"Another run writes over /home/alice/{name}.log" in browser.get(first.get_absolute_url()).text

    [problem] = review(fixed).problems
    assert problem.message.startswith(f"/home/alice/{name}.log exists")
    mended = replace(fixed, script=apply_fix(fixed, problem.key))
    assert "--output=%x-%j.log --error=%x-%j.err" in mended.script
    for harmless in (mended, proposal("-o %x.log --open-mode=append"), proposal("-o /dev/null")):
        assert review(harmless).problems == []
    lab.run(f"touch {name}-3.log", "alice")
    assert review(proposal("-a 3-4 -o %x-%a.log")).problems[0].fix.label == "Change it to %x-%a-%A.log"

    browser.post("/jobs/paste/", {"script": fixed.script, "cluster": "lab", "key": uuid4().hex})
    app.until(Job.objects.exclude(pk=first.pk).get(), "completed")
