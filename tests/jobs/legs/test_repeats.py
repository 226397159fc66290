"""Which logs show that a run's legs begin anew. The logs are made up. tests/speed/long_runs.py has real legs."""

import json
import random
from pathlib import Path
from types import SimpleNamespace

import pytest

from accounts.models import Notice
from jobs.curves import repeats as repeats_module
from jobs.curves import sources
from jobs.curves.models import RunCurves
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


def test_a_very_long_line_does_not_hide_what_follows_it():
    settings = "x" * 5000 + "\n"
    assert is_stuck(in_legs(*(settings + train(1, n) for n in (40, 38, 2))), piece=7000)
    assert not is_stuck(in_legs(train(1, 40), train(1, 38), train(1, 2) + settings + train(39, 50)), piece=7000)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0, time=lambda: clock.now)
    monkeypatch.setattr(repeats_module, "time", clock)
    return clock


def followed(clock, log, *, is_behind=False):
    """Read the log as it grows by a line a second. A line with just a dot stands for a second of silence."""
    repeats = Repeats()
    for line in log.splitlines():
        clock.now += 1
        repeats.feed(line.removeprefix("."), is_behind=is_behind)
    return repeats


def past_the_warning(last):
    """Return three legs of a program that has no handler, and gets equally far in the first two."""
    leg = f"{train(1, last - 2, form=WITH_TOTAL)}{legs.WARNING}\n{train(last - 1, last, form=WITH_TOTAL)}"
    texts = [leg, leg, train(1, 3, form=WITH_TOTAL)]
    return "".join(f"[keep going] Leg {number} begins.\n{text}" for number, text in enumerate(texts, 1))


REPLAYED = in_legs(train(1, 40), train(1, 38), train(1, 3))


@pytest.mark.parametrize("log", [REPLAYED, past_the_warning(40), in_legs(*(train(1, n) for n in (1100, 900, 70)))])
def test_the_very_same_training_in_each_leg_is_proof(clock, log):
    repeats = followed(clock, log)
    assert repeats.is_proven
    assert all(len(leg.samples) <= repeats_module.MAX_SAMPLES for leg in repeats.recent)


@pytest.mark.parametrize(
    "texts",
    [
        pytest.param([train(1, 40), train(1, 38, by=0.01), train(1, 9, by=0.02)], id="another fold or seed"),
        pytest.param([train(1, 40), train(1, 30) + train(31, 38, by=0.01), train(1, 9)], id="another late setting"),
        pytest.param([train(1, 40), train(1, 38), train(1, 1) + train(2, 9, by=0.1)], id="a new trial after a retry"),
        pytest.param([train(1, 40), train(1, 38), train(1, 2)], id="the third has only just begun"),
        pytest.param([train(1, n, form="step {step} loss {loss:.1f}\n") for n in (20, 19, 9)], id="rounded losses"),
        pytest.param([train(1, n) + ".\n" * 15 for n in (40, 38, 9)], id="a timed warm-up before silent work"),
        pytest.param([train(1, n, form=WITH_TOTAL) + ".\n" for n in (40, 40, 9)], id="an early stop before silence"),
        pytest.param([train(1, 40), train(1, 38), f"{train(1, 30)}{legs.WARNING}\n"], id="the third may have saved"),
    ],
)
def test_a_likeness_is_no_proof(clock, texts):
    repeats = followed(clock, in_legs(*texts))
    assert repeats.is_stuck
    assert not repeats.is_proven


def test_a_log_that_is_read_late_does_not_show_when_the_training_ended(clock):
    at_once = Repeats()
    at_once.feed(REPLAYED)
    for repeats in (at_once, followed(clock, REPLAYED, is_behind=True)):
        assert repeats.is_stuck
        assert not repeats.is_proven


@pytest.mark.parametrize("is_sweep", [False, True])
def test_the_portal_stops_only_that_run_and_says_why_once(app, alice, clock, is_sweep):
    header = "#SBATCH -t 5 --mem=100M" + " --array=0-1" * is_sweep
    job = app.until(app.request(f"{header}\nsleep 60"), "running")
    Job.objects.update(total_minutes=50)  # The trial cannot requeue, so the test prints what legs would.

    def states():
        app.tick()
        read_now(app)
        return [run.state for run in sorted(Job.objects.get().statuses, key=lambda run: run.task)]

    def log_files():
        states()
        return [Path(path) for row in RunCurves.objects.order_by("task") for path in row.run.sources]

    def print_and_read(text_of):
        clock.now += 1
        for index, file in enumerate(files):
            with file.open("a") as log:
                log.write(text_of(index))
        read_now(app)

    eventually(lambda: states() == ["running"] * (1 + is_sweep) and sum(map(Path.exists, log_files())) > is_sweep)
    files = log_files()
    for number, last in enumerate([40, 38, 2], 1):  # Run 1 trains with another seed in each leg.
        print_and_read(lambda run, n=number: f"[keep going] Leg {n} begins.\n")
        clock.now += 100
        read_now(app)
        print_and_read(lambda run, n=number, last=last: train(1, last, by=run * n / 99) + f"{legs.WARNING}\n" * (n < 3))
    assert states() == ["running"] * (1 + is_sweep)
    doubts = Notice.objects.filter(subject__endswith="each leg seems to begin anew")
    assert ["run 1" in doubt.subject and "lets it go on" in doubt.body for doubt in doubts] == [True] * is_sweep

    print_and_read(lambda run: train(3, 9, by=run * 3 / 99))
    eventually(lambda: states() == ["cancelled", "running"][: 1 + is_sweep])
    [notice] = Notice.objects.filter(subject__endswith="each leg began anew")
    assert notice.body.startswith("The portal stopped run 0." if is_sweep else "The portal stopped it.")
    assert doubts.count() == is_sweep
    alice.post(f"/jobs/{job.pk}/cancel/")
    app.until(job, "cancelled")
    assert is_sweep or "Three legs in a row" in alice.get(job.get_absolute_url()).text
