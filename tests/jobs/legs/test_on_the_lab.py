"""One warning from Slurm, and what different programs make of it. tests/speed/long_runs.py has the whole length."""

from jobs.legs import following
from jobs.models import Job
from tests.support import eventually
from tests.support.legs import curves, fields_for, finish, new_folder, outcome, output


def test_a_warning_leads_to_a_next_leg_only_for_a_program_that_saved_and_left_quietly(app, lab):
    app.use(lab.site(status_calls_per_minute=300))
    alice = app.browser("alice")
    app.tick()

    def send(command, **changes):
        script = alice.post("/jobs/preview/", fields_for(new_folder(lab), command, **changes)).context["script"]
        # Slurm looks every 30 seconds, and so it warns between 4 and 34 seconds after the start.
        return app.request(script.partition("\n")[2].replace("USR1@20", "USR1@26"))

    saves, forgets, crashes = finish(
        app,
        lab,
        [
            send("srun python3 train.py save\necho evaluated", gpu="1g.24gb", gpus="1", total="1h"),
            send("python3 train.py forget | tee progress.txt", sampled="on"),
            send("python3 train.py crash & wait"),
        ],
    )
    log = output(alice, saves)
    assert outcome(saves) == ("completed", None), log
    steps = ["Leg 1 begins", "the worker lives", "Leg 2 begins", "finished", "evaluated"]
    assert sorted(steps, key=log.index) == steps
    assert curves(app, saves) == {"loss": [[1, 3], [2, 2], [3, 1]]}
    assert outcome(forgets) == ("failed", "nothing-saved")
    assert "so no other was started" in alice.get(forgets.get_absolute_url()).text
    assert (crashes.state, crashes.exit_code) == ("failed", 1)
    assert "Leg 2" not in output(alice, forgets) + output(alice, crashes)

    legs = eventually(lambda: app.tick() or (len(found := following.legs_of(saves)) == 2 and found))
    assert [leg.ending for leg in legs] == ["then requeued", ""]
    assert alice.get(saves.get_absolute_url()).text.count('class="leg"') == 2
    assert Job.with_shell.filter(remote_id__in=[job.remote_id for job in (saves, forgets, crashes)]).count() == 3
