import json
import shlex
import time
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from schedulers.errors import CannotTell, OutcomeUnknown, Refused, Unavailable
from schedulers.slurm import cli_output, records, refusals, script, values
from schedulers.slurm.directives import quote
from schedulers.slurm.gres import count_gpus
from schedulers.slurm.render import Recipe, render
from schedulers.types import JobStatus, Node, State, from_epoch
from tests.support import DATA

one_line = st.text(st.characters(exclude_categories=["Cc", "Cs"]), min_size=1)
nasty = st.text("a \"'\\#$;-=é", min_size=1) | one_line


@pytest.mark.parametrize("case", json.loads((DATA / "gres.json").read_text()), ids=lambda case: case["text"])
def test_count_gpus(case):
    assert count_gpus(case["text"]) == case["gpus"]


@given(st.dictionaries(st.from_regex(r"[a-zA-Z0-9][a-zA-Z0-9_.]{0,12}", fullmatch=True), st.integers(1, 99)))
def test_gres_and_tres_spellings_count_alike(gpus):
    assert count_gpus(",".join(f"gpu:{kind}:{n}(IDX:0,2-3)" for kind, n in gpus.items())) == gpus
    assert (
        count_gpus(",".join([f"gres/gpu={sum(gpus.values())}", *(f"gres/gpu:{k}={n}" for k, n in gpus.items())]))
        == gpus
    )


@given(st.text("gpu:res/=(),019K."))
def test_any_gres_text_gives_positive_counts(text):
    assert all(count > 0 for count in count_gpus(text).values())


@pytest.mark.parametrize(("name", "expected"), json.loads((DATA / "sbatch/expected.json").read_text()).items())
def test_a_script_reads_as_sbatch_reads_it(name, expected):
    text = (DATA / "sbatch" / name).read_bytes().decode()
    if expected["refused"]:
        with pytest.raises(Refused, match=r"^Line \d+: "):
            script.parse(text)
        return
    request = script.parse(text)
    assert request.components == expected["components"]
    assert expected["request"] == {
        "job_name": request.text("job-name") or None,
        "partition": request.text("partition") or None,
        "time_limit_minutes": request.minutes,
        "cpus_per_task": request.count("cpus-per-task"),
        "mem_mib": request.mib("mem"),
        "mem_per_cpu_mib": request.mib("mem-per-cpu"),
        "array": request.text("array") or None,
    }


@given(
    st.lists(
        st.sampled_from([*"-=\"'\\# \n:5", "--mem", "-t", "-w", "[", "-c", "hetjob", "\n#SBATCH "])
        | st.text(max_size=2)
    )
)
def test_any_directive_is_read_or_refused(pieces):
    with suppress(Refused):
        assert script.parse("#!/bin/sh\n#SBATCH " + "".join(pieces)).components >= 1


@pytest.mark.parametrize(
    "saved", ["\ufeff#!/bin/sh\r\n#SBATCH -c 2\r\n", "#!/bin/sh\r#SBATCH -c 2\r", "#!/bin/sh\n#SBATCH -c 2"]
)
def test_line_ends_and_byte_order_marks_are_undone(saved):
    assert script.normalise(saved) == "#!/bin/sh\n#SBATCH -c 2\n"


def test_a_script_over_the_limit_is_refused():
    with pytest.raises(Refused, match="1 MB"):
        script.parse("#!/bin/sh\n" + "é" * 2**19)


@given(nasty, nasty, nasty, st.text())
def test_no_value_adds_a_directive_or_a_shell_word(name, folder, conda, command):
    text = render(
        Recipe(
            command="#SBATCH --hold\n" + command.replace("\0", "").replace("\r", ""),
            name=name,
            folder=folder,
            conda=conda,
        )
    )
    assert {key: each.value for key, each in script.parse(text).directives.items()} == {
        "job-name": name,
        "chdir": folder,
    }
    line = next(line for line in text.split("\n") if line.startswith("conda activate"))
    assert shlex.split(line) == ["conda", "activate", conda, "||", "exit"]


def test_a_line_break_cannot_be_quoted():
    with pytest.raises(ValueError, match="line break"):
        quote("a\n#SBATCH --hold")


@pytest.mark.parametrize("name", ['say "hi" # not a comment', "back\\slash \\ 'x' $HOME;", "--hold", "é  ü"])
def test_real_sbatch_reads_back_what_was_quoted(lab, name):
    job_id = lab.run("sbatch --parsable", "alice", render(Recipe(command="sleep 9", name=name, stdout="/dev/null")))
    assert lab.run(f"squeue -h -j {job_id} -o %j") == name


@given(st.integers(1, 10**6))
def test_times_and_sizes_survive_a_round_trip(number):
    assert values.parse_minutes(values.format_minutes(number)) == number
    assert values.parse_mib(values.format_mib(number)) == number


def test_unlimited_is_not_zero():
    assert [values.parse_minutes(text) for text in ("UNLIMITED", "infinite", "0", "0:01")] == [None, None, None, 1]


def test_host_lists():
    assert values.expand_hosts("gpu-[08-10]-vm,r[1,3]n[1]") == ["gpu-08-vm", "gpu-09-vm", "gpu-10-vm", "r1n1", "r3n1"]
    for bad in ("n[1-999999999]", "n[1-999][1-999]", "n[2-1]", "n[1"):
        with pytest.raises(ValueError, match="node"):
            values.expand_hosts(bad)


@pytest.mark.parametrize(
    ("text", "usable"),
    [
        ("idle", True),
        ("mixed+planned", True),
        ("IDLE+DRAIN", False),
        ("DOWN*+DRAIN", False),
        ("idle*", False),
        ("future", False),
    ],
)
def test_node_states(text, usable):
    assert records.node_state(text.split("+"))[1] is usable


def test_free_gpus_never_go_below_zero_and_untyped_use_counts():
    assert Node("n", [], "mixed", True, 1, 0, 1, 0, {"a": 2, "b": 2}, {"a": 3, "": 1}).gpus_free == {"a": 0, "b": 1}


def test_a_long_host_name_keeps_to_its_column():
    name = "a-very-long-host-name-" * 4
    [node] = cli_output.nodes(f"{name}~p*~idle~0/8/0/8~100~0~gpu:1g.5gb:7~gpu:0~none~up~n1~\n", "~")
    assert (node.name, node.partitions, node.gpus_free) == (name, ["p"], {"1g.5gb": 7})


@pytest.mark.parametrize(
    ("said", "kind"),
    [
        ("Batch job submission failed: Unable to contact slurm controller (connect failure)", Unavailable),
        ("Batch job submission failed: Socket timed out on send/recv operation", OutcomeUnknown),
        ("Batch job submission failed: Zero Bytes were transmitted or received", OutcomeUnknown),
        ("Batch job submission failed: Unexpected message received", OutcomeUnknown),
        ("This site demands a project code", Refused),
    ],
)
def test_a_failed_submission_says_whether_it_can_have_arrived(said, kind):
    assert type(refusals.classify(f"sbatch: error: {said}")) is kind


def test_history_that_keeps_no_comments_cannot_rule_a_job_out():
    since = from_epoch(int(time.time()))
    unmarked = JobStatus("1", "1", "x", "alice", State.COMPLETED, submitted_at=since)
    assert records.search_history([], "marker", since) == []
    for history in ([unmarked], None):
        with pytest.raises(CannotTell):
            records.search_history(history, "marker", since)
