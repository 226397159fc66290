"""Which logs show that a run's legs begin anew. The logs are made up. tests/speed/long_runs.py has real legs."""

import json
import random
from pathlib import Path

import pytest

from accounts.models import Notice
from jobs.curves import sources
from jobs.curves.repeats import Repeats
from jobs.models import Job
from schedulers.slurm import legs
from tests.jobs.curves.test_reading import read_now
from tests.support import eventually

PLAIN = "step {step} loss {loss:.4f}\n"
WITH_TOTAL = "step {step}/1000 loss {loss:.4f}\n"


def train(first, last, *, form=PLAIN, done=0, by=0.0):
    """Return the lines of those steps. `done` steps came before, which the count does not show."""
    return "".join(form.format(step=step, loss=2 / (step + done) ** 0.5 + by) for step in range(first, last + 1))


def in_legs(*texts):
    """Return the log of those legs. The last one is still running."""
    return f"\n{legs.WARNING}\n".join(f"\n[keep going] Leg {n} begins.\n{text}" for n, text in enumerate(texts, 1))


def is_stuck(log, piece=700):
    data, run = log.encode(), sources.Run()
    run.add_log("log", "stdout").repeats = Repeats()
    while (source := run.sources["log"]).offset < len(data):
        assert not run.is_stuck
        run.feed(source, data[source.offset - source.overlap : source.offset + piece], len(data), has_ended=True)
        run = sources.RUN.validate_python(json.loads(json.dumps(sources.RUN.dump_python(run), allow_nan=False)))
    return run.is_stuck


STUCK = in_legs(train(1, 40), train(1, 38), train(1, 2))


def test_the_script_prints_the_warning_that_is_looked_for():
    keeper = Path(legs.__file__).with_name("keep_going.bash").read_text()
    assert f'leg_say "{legs.WARNING.removeprefix("[keep going] ")}"' in keeper


@pytest.mark.parametrize(
    "form",
    [
        PLAIN,
        "epoch {step} val_loss 0.9\nepoch {step} train_loss {loss:.4f}\n",
        "{{'loss': {loss:.4f}, 'learning_rate': 5e-05, 'epoch': 0.{step:02}}}\n",
        "\rEpoch 0:   4%|▍   | {step}/1000 [00:01<00:24, 40.00it/s, v_num=0, train_loss={loss:.3f}]",
        "Epoch {step}/100\n\r1/2 ━━━━ 1s 2ms/step - loss: {loss:.4f}\r2/2 ━━━━ 0s 2ms/step - loss: {loss:.4f}\n",
        "[rank0] step {step} loss {loss:.4f}\n[rank1] step 1 loss 7\n",
    ],
)
def test_a_run_that_begins_anew_is_told_from_one_that_resumes(form):
    assert is_stuck(in_legs(train(1, 40, form=form), train(1, 38, form=form, by=0.05), train(1, 2, form=form)))
    assert not is_stuck(in_legs(train(1, 30, form=form), train(31, 60, form=form), train(61, 62, form=form)))


@pytest.mark.parametrize(
    "texts",
    [
        pytest.param([train(1, 40, form=WITH_TOTAL)] * 2 + [train(1, 1, form=WITH_TOTAL)], id="equally far"),
        pytest.param([train(1, 30), train(1, 40), train(1, 39), train(1, 1)], id="further once"),
        pytest.param([train(1, 4), train(5, 50), train(5, 49), train(5, 6)], id="saved once"),
    ],
)
def test_these_are_stuck_too(texts):
    assert is_stuck(in_legs(*texts))


@pytest.mark.parametrize(
    "texts",
    [
        pytest.param([train(1, 40), train(1, 38)], id="only two legs"),
        pytest.param([train(1, 40), train(1, 38), "loading\n"], id="the third has not shown its start"),
        pytest.param([train(1, 40), train(1, 38), train(39, 40)], id="the second saved"),
        pytest.param([train(1, 40), train(1, 38), train(1, 41)], id="the third is further"),
        pytest.param([train(1, 40), train(1, 38, done=40), train(1, 2, done=78)], id="only the count begins anew"),
        pytest.param([train(1, 50) + train(1, 40), train(1, 50) + train(1, 38), train(1, 2)], id="folds"),
        pytest.param([train(1, 40), train(1, 40), train(1, 2)], id="one fold in each leg"),
        pytest.param([train(1, 40), train(1, 80), train(1, 2)], id="it prints its history again"),
        pytest.param([train(1, n) + "an item is done\n" * 9 for n in (40, 38)] + [train(1, 2)], id="later work"),
        pytest.param([train(1, 10), train(1, 9), train(1, 2)], id="few losses"),
        pytest.param([train(1, n, by=50) for n in (40, 38, 2)], id="a flat loss"),
        pytest.param([train(1, n, form="item {step}/1000\n") for n in (40, 38, 2)], id="no loss"),
        pytest.param([train(1, n, form="step {step} loss nan\n") for n in (40, 38, 2)], id="no number"),
        pytest.param([train(1, n, form=WITH_TOTAL.replace("1000", str(20 * n))) for n in (40, 38, 2)], id="totals"),
    ],
)
def test_a_run_that_may_make_progress_goes_on(texts):
    assert not is_stuck(in_legs(*texts))


def test_legs_that_were_preempted_or_another_jobs_do_not_count():
    assert is_stuck(STUCK)
    assert not is_stuck(STUCK.replace(legs.WARNING, "", 1))
    assert not is_stuck(STUCK.replace("Leg 3", "Leg 1"))


def test_noise_on_a_loss_that_has_settled_is_not_taken_for_a_new_start():
    noise, repeats = random.Random(17), Repeats()
    for number in range(1, 201):
        losses = [PLAIN.format(step=step, loss=noise.lognormvariate(-1, 0.3)) for step in range(noise.randint(12, 20))]
        repeats.feed(f"[keep going] Leg {number} begins.\n{losses[0]}")
        assert not repeats.is_stuck
        repeats.feed("".join([*losses[1:], legs.WARNING]))


@pytest.mark.parametrize("is_sweep", [False, True])
def test_the_portal_stops_only_that_run_and_says_why_once(app, alice, tmp_path, is_sweep):
    (tmp_path / "0").write_text(STUCK)
    (tmp_path / "1").write_text(in_legs(train(1, 40), train(41, 80), train(81, 82)))
    header = "#SBATCH -t 5 --mem=100M" + " --array=0-1" * is_sweep
    job = app.request(f"{header}\ncat {tmp_path}/${{SLURM_ARRAY_TASK_ID:-0}}; sleep 60")
    Job.objects.update(total_minutes=50)  # The trial cannot requeue, so the job only prints what legs would.

    def states():
        app.tick()
        read_now(app)
        return [run.state for run in sorted(Job.objects.get().statuses, key=lambda run: run.task)]

    eventually(lambda: states() == ["cancelled", "running"][: 1 + is_sweep])
    [notice] = Notice.objects.filter(subject__endswith="each leg began anew")
    assert notice.body.startswith("The portal stopped run 0." if is_sweep else "The portal stopped it.")
    alice.post(f"/jobs/{job.pk}/cancel/")
    app.until(job, "cancelled")
    assert is_sweep or "Three legs in a row" in alice.get(job.get_absolute_url()).text
