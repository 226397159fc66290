"""Logs in the forms that people and trainers print, and the files that they write. The logs are made up."""

import io
import json
import subprocess
import sys
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tqdm import tqdm

from jobs.curves import sources, tracks
from tests.support import ROOT

# torch.utils.tensorboard wrote this: scalars in its old and new styles, a text, a histogram and a NaN.
EVENTS = (ROOT / "tests/data/scalars.tfevents").read_bytes()


def read(data, path="log", piece=2**20):
    """Read as the portal does: a piece at a time, with all that it knows stored in between."""
    data, run = data.encode() if isinstance(data, str) else data, sources.Run()
    run.add_log(path, "stdout") if path == "log" else run.add_file(path)
    for size in [*range(piece, len(data), piece), len(data)]:
        source = run.sources[path]
        run.feed(source, data[source.offset - source.overlap : size], size, has_ended=size == len(data))
        run = sources.RUN.validate_python(json.loads(json.dumps(sources.RUN.dump_python(run), allow_nan=False)))
    return run


def series(data, path="log", piece=2**20):
    return {name: curve.points for name, curve in read(data, path, piece).curves().items() if curve.is_drawn}


def each(form, *rows):
    return "".join(form.format(*row) + "\n" for row in rows)


@pytest.mark.parametrize(
    "form",
    [
        "step {} loss {}",
        "Step: {:>4}, Loss: {}",
        "iter {}: loss {}, time 105.2ms, mfu 12.5%",
        "loss = {1}, step = {0}",
        "2026-03-01 12:00:01,123 - trainer - INFO - step {}/100 | loss={} | 1234.5 tokens/s | mem 3.2GB",
        '{{"step": {}, "loss": {}, "timestamp": 1767225600.5, "pid": 77}}',
        "\x1b[32m[{}/100]\x1b[0m loss: {}",
        "loss: {1}  [{0:>5}/60000]",
        "Iteration {}: the loss is {}.",
        "global_step={} loss=tensor({}, grad_fn=<NllLossBackward0>)",
        "\x1b[36m(TrainWorker pid=4711)\x1b[0m step {} loss {}\r",
        "03/01 12:00:01 - engine - INFO - Iter(train) [{:>4}/100]  eta: 0:10:00  time: 0.41  loss: {}",
        "Train Epoch: 1 [{}/60000 (1%)]\tLoss: {}",
        "Epoch: [0][{:>4}/500]\tTime  0.605 ( 0.806)\tData  0.001 ( 0.187)\tLoss {} (0.4711)",
        "[1, {:>5}] loss: {}",
        "| epoch   1 | {:>5}/ 2983 batches | ms/batch 27.91 | loss  {}",
        "epoch {} loss {}",
        "Epoch [{}/50], Loss: {}",
        "Epoch {} finished with average loss {} in 12.5 s",
        "Epoch {}/50\n----------\nLoss: {}",
    ],
)
def test_a_loss_is_found_however_it_is_printed(form):
    assert series(each(form, (10, "0.9"), (20, "5e-01"), (30, ".25"))) == {"loss": [(10, 0.9), (20, 0.5), (30, 0.25)]}


NO_METRICS = """\
Job 4711 started on gpu-03 at 2026-03-01 12:00:01, pid: 1234
Python 3.11.9, torch 2.4.1+cu121, CUDA version: 12.1
Namespace(lr=0.001, epochs=10, loss_weight=0.5, precision=16)
lr: 0.001
precision: 16
+ python train.py --lr 0.01 --loss 0.5
MASTER_PORT=29500 port: 8888
| NVIDIA-SMI 550.54.15      Driver Version: 550.54.15      CUDA Version: 12.4     |
| N/A   34C    P0    52W / 400W |   1234MiB / 40960MiB |     17%      Default |
model.safetensors:  45%|████▌     | 1.20G/2.67G [00:12<00:15, 98.1MB/s]
Map:  40%|████      | 4000/10000 [00:01<00:02, 2900.12 examples/s]
Loading checkpoint shards:  50%|█████     | 1/2 [00:03<00:03,  3.10s/it]
Downloading numpy-2.1.0-cp311.whl (16.3 MB)
   ━━━━━━━━━━━━━━━━━━━━ 16.3/16.3 MB 45.1 MB/s eta 0:00:00
Step 3/9 : RUN pip install torch==2.4
node1:123:456 [0] NCCL INFO Channel 00/02 : 0 1
Epoch 1 took 12.5 seconds
RuntimeError: CUDA error: 700
    loss = 0.5 * criterion(out, y)
4 packets transmitted, 4 received, 0% packet loss, time 3004ms
"""


def test_a_number_that_is_no_metric_makes_no_curve():
    again = NO_METRICS.replace("1234", "99").replace("12.", "13.").replace("Epoch 1", "Epoch 2").replace("3/9", "4/9")
    assert series(NO_METRICS + again.replace("700", "2").replace("40%", "50%")) == {}


def test_the_words_before_a_number_keep_curves_apart():
    form = "Epoch {0}\ntrain Loss: {1} Acc: {2}\nval Loss: {2} Acc: {1}\nTest set: Average loss: {1}, Accuracy: {3}\n"
    form += "Generator loss: {1}, Discriminator loss: {2}\nSaved the best model (val_loss: 9.5)"
    found = series(each(form, (1, 0.5, 0.6, "9850/10000 (98%)"), (2, 0.4, 0.7, "9925/10000 (99%)")))
    assert {name: [value for _x, value in points] for name, points in found.items()} == {
        "train_loss": [0.5, 0.4],
        "acc": [0.6, 0.7],
        "val_loss": [0.6, 0.7],
        "val_acc": [0.5, 0.4],
        "test_loss": [0.5, 0.4],
        "test_accuracy": [98.5, 99.25],
        "generator_loss": [0.5, 0.4],
        "discriminator_loss": [0.6, 0.7],
    }


def test_an_unknown_name_needs_a_step_and_must_vary():
    found = series(each("step={} energy={} mass=2.5\nheight={}", (1, -3.5, 1.5), (2, -4.5, 2.5)))
    assert found == {"energy": [(1, -3.5), (2, -4.5)]}


def test_a_value_that_is_printed_once_is_a_result_and_no_curve():
    found = read("lr=0.1 seed=1 loss=4.1e-18\nBest val acc: 0.91 at epoch 3\n").curves()
    assert {name: (curve.last, curve.is_drawn) for name, curve in found.items()} == {
        "loss": (4.1e-18, False),
        "best_val_acc": (0.91, False),
    }


def test_the_frames_of_real_bars_go_on_from_epoch_to_epoch():
    screen = io.StringIO()
    for epoch in (1, 2):
        with tqdm(total=3, desc=f"Epoch {epoch}/2", file=screen, mininterval=0) as bar:
            for step in range(3):
                bar.update()
                bar.set_postfix(loss=10 - 3 * epoch - step)
    assert series(screen.getvalue()) == {"loss": [(1, 7), (2, 6), (3, 5), (4, 4), (5, 3), (6, 2)]}


def test_lightning_shows_a_validation_loss_all_through_the_next_epoch():
    frame = "\rEpoch {}:  50%|█████     | {}/2 [00:01<00:01,  9.52it/s, v_num=7, train_loss={}{}]"
    old, new = ", val_loss=0.8", ", val_loss=0.6"
    frames = [(0, 1, 0.9, ""), (0, 2, 0.7, ""), (0, 2, 0.7, old), (0, 0, 0.7, old), (1, 0, 0.7, old), (1, 1, 0.5, old)]
    log = "".join(frame.format(*row) for row in [*frames, (1, 2, 0.3, old), (1, 2, 0.3, new)])
    assert series(log) == {"train_loss": [(1, 0.9), (2, 0.7), (3, 0.5), (4, 0.3)], "val_loss": [(2, 0.8), (4, 0.6)]}


@pytest.mark.parametrize("bar", ["[=====>....] - 1s", "\x1b[32m━━━━━━━━\x1b[0m 1s", "- 1s -"])
def test_keras_gives_a_point_for_each_epoch_and_its_evaluation_is_none_of_them(bar):
    epoch = f"Epoch {{}}/2\n 1/50 {bar} 2ms/step - loss: 9.0\b\b\r50/50 {bar} 2ms/step - loss: {{}} - val_loss: {{}}"
    log = each(epoch, (1, 0.5, 0.6), (2, 0.3, 0.4)) + f"13/13 {bar} 1ms/step - loss: 0.45\n"
    assert series(log) == {"loss": [(1, 0.5), (2, 0.3)], "val_loss": [(1, 0.6), (2, 0.4)]}
    assert read(log).curves()["eval_loss"].last == 0.45


def test_the_hugging_face_trainer_loses_no_point_to_a_rounded_epoch():
    form = " 10%|█    | 10/100 [00:01<00:09,  9.1it/s]\r   \r{{'loss': {}, 'learning_rate': {}, 'epoch': {}}}"
    log = each(form, (2.0, 3e-5, 0.0), (1.5, 2e-5, 0.0), (1.0, 1e-5, 0.01))
    log += "{'eval_loss': 1.1, 'eval_runtime': 3.5, 'eval_samples_per_second': 80.1, 'epoch': 0.01}\n"
    log += "{'train_runtime': 9.1, 'train_steps_per_second': 1.2, 'train_loss': 1.5, 'epoch': 0.01}\n"
    assert series(log) == {
        "loss": [(0, 2.0), (0.005, 1.5), (0.01, 1.0)],
        "learning_rate": [(0, 3e-5), (0.005, 2e-5), (0.01, 1e-5)],
        "eval_loss": [(0.01, 1.1)],
    }


def test_a_printed_table_is_read_by_its_header():
    form = """
      Epoch    GPU_mem   box_loss  Instances       Size
       {}/20      5.66G     {}          6        640: 100%|██████████| 16/16 [03:45<00:00,  7.12it/s]
                 Class     Images      mAP50: 100%|██████████| 34/34 [00:03<00:00, 10.01it/s]
                   all        535      {}"""
    found = series(each(form, (1, 0.7, 0.5), (2, 0.6, 0.55)))
    assert found == {"box_loss": [(1, 0.7), (2, 0.6)], "map50": [(1, 0.5), (2, 0.55)]}


def test_the_thresholds_in_a_coco_report_are_no_metric():
    line = " Average Precision  (AP) @[ IoU={} | area=   all | maxDets=100 ] = {}"
    log = each(line, ("0.50:0.95", 0.3), ("0.50", 0.9), ("0.75", 0.8), ("0.50:0.95", 0.4))
    assert series(log) == {"map": [(1, 0.3), (2, 0.4)]}


FOUR = [(100, 4), (200, 3), (300, 2), (400, 1)]


@pytest.mark.parametrize(
    "log",
    [
        each("epoch {} step {} loss {}", (1, 100, 4), (1, 200, 3), (2, 100, 2), (2, 200, 1)),
        each("epoch {} step {} loss {}", (1, 100, 4), (1, 200, 3), (2, 300, 2), (2, 400, 1)),
        each("step {} loss {}", (100, 4), (200, 3), (100, 2), (200, 1)),
        "step 100 loss 4\nstep 200 loss 3\nEpoch 1 done\nstep 100 loss 2\nstep 200 loss 1\nEpoch 2 done\n",
        each("[rank1] step {0} loss 9\n[rank0] step {0} loss {1}\n[rank2] step {0} loss 8", *FOUR),
        each("0: step {0} loss {1}\n1: step {0} loss 9", *FOUR),
        each("step {0} loss {1}\nstep {0} loss {1}", *FOUR),
        each("step {} loss {}", *FOUR[:2], *FOUR[:2], *FOUR[2:], *FOUR[2:]),
        each("step {} loss {}", (100, 4), (200, 9), (300, 9), (350, 9), *FOUR[1:]),
        each("step {} loss {}", *FOUR) + "Resuming from step 50\n" + each("step {} loss {}", *FOUR),
        each("epoch {} step {} loss {}", (1, 100, 4), (1, 200, 3), (2, 100, 9), (2, 200, 9), (2, 100, 2), (2, 200, 1)),
    ],
)
def test_epochs_ranks_and_a_resume_give_one_curve(log):
    assert series(log) == series(log, piece=7) == {"loss": FOUR}


LEG = "\n[keep going] Leg {} begins.\n"
STEP, BAR = "step {} loss {}", " 50%|█████     | {}/{} [00:01<00:01,  9.52it/s, loss={}]"


@pytest.mark.parametrize(
    "legs",
    [
        [each(STEP, *FOUR[:2], (300, 9)), each(STEP, *FOUR[2:])],
        [each(STEP, (100, 9), (200, 9), (300, 9), (400, 9)), each(STEP, *FOUR)],  # It had no checkpoint yet.
        [each(BAR, (100, 400, 4), (200, 400, 9)), each(BAR, (100, 300, 3)), each(BAR, (100, 200, 2), (200, 200, 1))],
        [each(BAR, (100, 400, 4), (200, 400, 9)), each(BAR, (200, 400, 3), (300, 400, 2), (400, 400, 1))],
    ],
)
def test_legs_give_one_curve_without_what_was_lost_or_an_earlier_job_wrote(legs):
    log = "epoch 7 step 5 loss 8 acc 0.9\n" + "".join(LEG.format(number) + leg for number, leg in enumerate(legs, 1))
    assert series(log) == series(log, piece=7) == {"loss": FOUR}


def test_a_second_phase_follows_the_first():
    log = each("Epoch {}/{} loss {}", (1, 2, 5), (2, 2, 4), (1, 3, 3), (2, 3, 2), (3, 3, 1))
    assert series(log) == {"loss": [(1, 5), (2, 4), (3, 3), (4, 2), (5, 1)]}


def test_a_nan_is_no_part_of_the_next_name():
    assert series("step 1 loss nan acc 0.1\n") == {"loss": [(1, None)], "acc": [(1, 0.1)]}


def test_values_with_no_step_are_counted():
    assert series("loss: 0.5\nloss: 0.4\nloss: nan\n") == {"loss": [(1, 0.5), (2, 0.4), (3, None)]}


def test_a_long_curve_is_thinned_evenly_and_keeps_its_ends():
    points = series(each("step {0} loss {0}", *zip(range(1, 4322))))["loss"]
    assert tracks.MAX_POINTS / 2 <= len(points) <= tracks.MAX_POINTS
    assert (points[0], points[-1]) == ((1, 1), (4321, 4321))
    assert max(later[0] - earlier[0] for earlier, later in pairwise(points)) <= 16


def test_thinning_keeps_the_first_nan():
    log = each("step {} loss {}", *((step, "nan" if step == 1235 else step) for step in range(1, 9000)))
    assert [x for x, value in series(log)["loss"] if value is None] == [1235]


@pytest.mark.parametrize("first", [1235, 5003, 7002])
def test_thinning_keeps_the_step_from_which_a_loss_stays_nan(first):
    log = each("step {} loss {}", *((step, "nan" if step >= first else step) for step in range(1, 9000)))
    assert next(x for x, value in series(log)["loss"] if value is None) == first


def test_a_loss_that_is_nan_again_and_again_is_still_thinned_evenly():
    log = each("step {} loss {}", *((step, step if step % 3 else "nan") for step in range(1, 20_000)))
    points = series(log)["loss"]
    assert max(later[0] - earlier[0] for earlier, later in pairwise(points)) <= 256
    assert points[-1] == (19_999, 19_999)


def test_lines_that_differ_only_in_digits_keep_their_own_names_and_steps():
    form = "step {0}.0 top1 {0}.1 top5 {0}.5 acc_2 {0}.2 acc_3 {0}.3\nstep 9.5 top1 9.9 top5 9.9 acc_2 9.9 acc_3 9.9"
    found = read(each(form, (1,), (2,))).groups["stdout"].by_key
    assert {key: [point[2:] for point in track.points] for key, track in found.items() if key.endswith(" step")} == {
        "top1 step": [(1, 1.1), (2, 2.1)],
        "top5 step": [(1, 1.5), (2, 2.5)],
        "acc_2 step": [(1, 1.2), (2, 2.2)],
        "acc_3 step": [(1, 1.3), (2, 2.3)],
    }
    assert series(each("step {} acc_{} 0.{}", (1, 2, 5), (2, 3, 6))) == {"acc_2": [(1, 0.5)], "acc_3": [(2, 0.6)]}


@pytest.mark.parametrize("middle", ["x" * 4000 + " step 7 loss 7" * 30_000 + "\n", "\0" * 400_000], ids=["text", "nul"])
def test_an_endless_line_adds_nothing_and_hides_nothing(middle):
    log = f"step 1 loss 2\n{middle}step 9 loss nan\n"
    assert series(log) == series(log, piece=70_000) == {"loss": [(1, 2), (9, None)]}


def test_endless_names_take_bounded_room_and_leave_some_for_the_loss():
    run = read(each("step {0} x{0}=1.5", *zip(range(200))) + "step 201 loss 2\nstep 202 loss 1\n")
    assert len(run.groups["stdout"].by_key) == tracks.MAX_TRACKS
    assert run.curves()["loss"].last == 1


def test_endless_names_of_scores_do_not_push_out_a_loss_that_is_seldom_printed():
    scores = each("step {0} acc_{0} 0.5", *zip(range(100, 200)))
    assert series(f"step 1 loss 2\n{scores}step 200 loss nan\n{scores}")["loss"] == [(1, 2), (200, None)]


@pytest.mark.parametrize(
    "text",
    [
        "epoch,step,train_loss,val_loss\n0,4,0.9,\n0,4,,0.8\n1,9,0.5,\n1,9,,0.6\n",
        "\ufeffMy run\r\n\r\nStep;Train Loss;Val Loss;Time\r\n4;0,9;0,8;1,5\r\n9;0,5;0,6;2,5\r\nMean;0,7;0,7;2",
        "step,metric,value\n4,train_loss,０．９\n4,val_loss,0.8\n9,train_loss,0.5\n9,val_loss,0.6\n",
        "step\tsplit\tloss\n4\ttrain\t0.9\n4\tval\t0.8\n9\ttrain\t0.5\n9\tval\t0.6\n",
    ],
)
def test_a_metrics_csv_is_read_as_it_is_saved(text):
    expected = {"train_loss": [(4, 0.9), (9, 0.5)], "val_loss": [(4, 0.8), (9, 0.6)]}
    assert series(text, "metrics.csv") == series(text, "metrics.csv", piece=5) == expected


def test_an_event_file_gives_its_scalars_and_nothing_else():
    found = series(EVENTS, "events.out.tfevents.1")
    assert found == series(EVENTS, "events.out.tfevents.1", piece=33)
    assert found["loss/train"] == [(0, 1), (10, 0.5), (20, 0.3333333), (30, 0.25), (40, 0.2), (50, None)]
    assert (sorted(found), found["acc"][-1], found["exact"][-1]) == (
        ["acc", "exact", "loss/train"],
        (40, 0.4),
        (40, 1.333333),
    )


def test_a_picture_in_an_event_file_is_passed_over_unread():
    data = (10**6).to_bytes(8, "little") + bytes(10**6 + 8) + EVENTS
    assert read(data[:100], "tfevents").sources["tfevents"].offset == 10**6 + 16
    assert series(data, "tfevents", piece=2**18) == series(EVENTS, "tfevents")


WORDS = "epoch step loss val acc nan 0 1 2 7 0.5 1e999 1,000 / : = , [ ] % | 50%| [00:01<00:01, it/s] ━━ rank best"


@settings(max_examples=150)
@given(
    st.lists(
        st.sampled_from([*WORDS.split(), " ", " ", "\n", "\r", "\nstep 1 loss 2\n", "\nepoch 2 loss 1\n"]), max_size=60
    )
)
def test_any_log_gives_rising_steps_however_it_is_cut(words):
    for path in ("log", "metrics.csv"):
        found = series("".join(words), path)
        assert found == series("".join(words), path, piece=40)
        for points in found.values():
            assert [x for x, _value in points] == sorted({x for x, _value in points})


@settings(max_examples=60)
@given(st.integers(0, len(EVENTS)), st.binary(max_size=20))
def test_a_damaged_event_file_keeps_what_came_before(at, junk):
    before = series(EVENTS[:at], "tfevents")
    assert set(before) <= set(series(EVENTS[:at] + junk + EVENTS[at:], "tfevents"))


def test_the_command_prints_valid_json_with_no_portal(tmp_path):
    (tmp_path / "log").write_text("step 1 loss 0.5\nstep 2 loss 0.25\nstep 3 loss nan", encoding="utf-16")
    done = subprocess.run([sys.executable, "-m", "portal", "curves", tmp_path / "log", "--json"], capture_output=True)
    assert json.loads(done.stdout, parse_constant=pytest.fail) == {"series": {"loss": [[1, 0.5], [2, 0.25]]}}
