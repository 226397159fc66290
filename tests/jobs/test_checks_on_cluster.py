from dataclasses import replace
from datetime import timedelta
from itertools import product
from uuid import uuid4

import pytest

from accounts.limits import Entitlement
from jobs import forecast
from jobs.checks.review import Proposal, apply_fix, fix_all, review, review_without_waiting
from jobs.models import Job
from schedulers.errors import Refused
from schedulers.slurm.render import secret_line
from tests.support import DATA, eventually
from tests.support.pasted import answer_fields, as_copied

TOP = "#!/bin/bash\n"
HOOK = 'eval "$(conda shell.bash hook)"\n'


@pytest.fixture
def propose(app, lab, lab_software):
    app.use(lab.site())
    for name in ("alice", "carol"):
        app.browser(name).get("/")
    app.tick()
    lab.run(
        "rm -rf checks; mkdir -p checks/{code,data} .conda/envs/torch/conda-meta; cd checks;"
        "touch x.sif memtestG80 data/a.csv;"
        "echo 'net.cuda()' | tee code/train.py >train.py; echo 'print(1)' >plain.py; printf 'ls\\r\\n' >dos.sh",
        "alice",
    )
    return lambda text, user="alice": Proposal(app.user(user), app.cluster, text, "checks" if user == "alice" else "")


def codes(proposal):
    return [each.code for each in review(proposal).problems]


def mended(proposal):
    """After clicking every fix, in turn."""
    for _click in range(8):
        if problem := next((each for each in review(proposal).problems if each.fix), None):
            proposal = replace(proposal, script=apply_fix(proposal, problem.key))
    return proposal


FAULTS = [
    ("#SBATCH -p gpu-gne\n", "unknown-partition", "--partition=gpu-gen"),
    ("#SBATCH -A nromal\n", "unknown-account", "--account=normal"),
    ("#SBATCH -t 5 -q shrt\n", "unknown-qos", "--qos=short"),
    ("#SBATCH --gres=gpu:A-100:1\n", "unknown-gpu-type", "gpu:a100:1\n#SBATCH --partition=a100"),
    ("#SBATCH --gres=gpu:rtx6000:1\n", "wrong-partition", "--partition=gpu-gen"),
    ("#SBATCH -p cpu -G 1\n", "wrong-partition", "--partition=mig"),
    ("#SBATCH -p a100 --gres=gpu:8\n", "too-many-gpus", "gpu:4"),
    ("#SBATCH -A course --gres=gpu:2\n", "too-many-gpus", "gpu:1"),
    ("#SBATCH -c 64\n", "too-many-cpus", "--cpus-per-task=24"),
    ("#SBATCH --mem=1T\n", "too-much-memory", "--mem=192G"),
    ("#SBATCH -N 2 -n 4000\n", "too-many-cpus", "--ntasks=48"),
    ("#SBATCH -w nonode\n", "unknown-node", "#!/bin/bash\ntrue"),
    ("#SBATCH -G 1\nsrun -n1 \\\n  ./memtestG80\n", "not-executable", "chmod +x ./memtestG80\nsrun -n1"),
    ("#SBATCH -t 9-0\n", "too-much-time", "--time=7-00:00:00"),
    ("#SBATCH -N 3\n", "too-many-nodes", "--nodes=2"),
    ("#SBATCH -o ~/out.txt\n", "variable-in-directive", "--output=/home/alice/out.txt"),
    ("#SBATCH -o logs/%j.out\n", "no-output-folder", "-o logs/%j.out"),
    ("#SBATCH -D new/place\n", "no-working-folder", "-D new/place"),
    ("module load cuda/11.3\n", "unknown-module", "module load cuda/12.0.0"),
    (HOOK + "conda activate troch\n", "unknown-environment", "conda activate torch"),
    ("module load anaconda3\nconda activate torch\n", "conda-hook", HOOK),
    ("python plian.py\n", "missing-file", "python plain.py"),
    ("python plain.py --data data/A.csv\n", "missing-file", "--data data/a.csv"),
    ("#SBATCH -G 1\ncd code\npython trian.py\n", "missing-file", "python train.py"),
    (
        "#SBATCH -G 1\nsingularity exec --nv -B code:/code x.sif python /code/trian.py\n",
        "missing-file",
        "/code/train.py",
    ),
    ("python train.py\n", "no-gpu", "--gres=gpu:1"),
    ("#SBATCH --gres=gpu:3\npython train.py\n", "mig-slices", "--gres=gpu:1"),
]


def test_each_fault_is_found_and_its_fix_is_accepted_by_slurm(lab, propose):
    for body, code, after in FAULTS:
        proposal = propose(TOP + body + "true\n")
        [problem] = review(proposal).problems
        assert problem.code == code, body
        if code.startswith(("unknown", "wrong", "too")) and "#SBATCH" in body:
            waits_for_ever = "course" in body  # Slurm queues a job that is over an association's limit.
            assert (problem.severity, "to start at" in dry(lab, proposal)) == ("error", waits_for_ever), body
        fixed = replace(proposal, script=apply_fix(proposal, problem.key))
        assert (after in fixed.script, codes(fixed), "to start at" in dry(lab, fixed)) == (True, [], True), fixed.script


def dry(lab, proposal):
    return lab.run("cd checks; sbatch --test-only 2>&1 || true", "alice", proposal.script)


def test_a_token_may_come_from_a_secret_or_from_the_profile(lab, propose):
    needs = ': "${HF_TOKEN:?}" "${WANDB_API_KEY:?}"\npython plain.py\n'
    assert review(propose(TOP + needs)).holds_back
    assert not review_without_waiting(propose(TOP + needs)).holds_back
    ticked = "".join(f"{secret_line(name)}\n" for name in ("HF_TOKEN", "WANDB_API_KEY"))
    assert "unset-variable" not in codes(propose(TOP + ticked + needs))
    lab.run("cp .profile checks/profile; echo 'export HF_TOKEN=a WANDB_API_KEY=b' >>.profile", "alice")
    try:
        assert codes(propose(TOP + needs)) == []
        assert codes(propose(f"{TOP}#SBATCH --export=NONE\n{needs}")) == ["unset-variable"]
    finally:
        lab.run("cp checks/profile .profile", "alice")


def test_a_missing_gpu_is_judged_by_what_the_cluster_offers(lab, propose, monkeypatch):
    def held(text):
        return [each.code for each in review_without_waiting(propose(TOP + text)).problems if each.holds_back]

    plain, weak = "python plain.py --device cuda\n", "#SBATCH -p gpu-gen\npython train.py\n"
    assert held(plain) == held(weak) == ["no-gpu"]
    assert held(f"#SBATCH --gres=gpu:0\n{weak}") == []
    assert "to start at" in dry(lab, propose(f"{TOP}#SBATCH --gres=gpu:0\n{weak}"))
    moved = mended(propose(f"{TOP}#SBATCH -p cpu\n{plain}"))
    assert (codes(moved), "to start at" in dry(lab, moved)) == ([], True)

    real = Entitlement.nodes

    def give_gpus(where):
        def nodes(rights, partitions):
            return [replace(node, gpus={"a100": 4} if where(node) else {}) for node in real(rights, partitions)]

        monkeypatch.setattr(Entitlement, "nodes", nodes)

    give_gpus(lambda node: False)
    assert held(plain) == held(weak) == []
    give_gpus(lambda node: "gpu-gen" not in node.partitions)  # These nodes are given out whole.
    assert held(f"#SBATCH -p gpu-gen\n{plain}") == held(weak) == []
    give_gpus(lambda node: True)  # A job for the CPU has nowhere else to go.
    assert (held(plain), held(weak)) == (["no-gpu"], [])


def test_faults_that_have_no_fix(propose):
    assert codes(propose(TOP + "#SBATCH -a 0-1001\n")) == ["array-too-large"]
    assert codes(propose(TOP + "#SBATCH -o /etc/out\n")) == ["closed-output-folder"]
    assert codes(propose(TOP + "bash dos.sh\n")) == ["called-script-crlf"]
    assert codes(propose(TOP + "#SBATCH --wait\n")) == ["not-from-the-portal"]
    assert "not open to you" in review(propose(TOP + "#SBATCH -p vision\n", "carol")).problems[0].message


def test_a_python_file_with_crlf_is_held_back_only_where_it_fails(lab, propose):
    lab.run(r"cd checks; printf '#!/usr/bin/env python3\r\nprint(6 * 7)\r\n' >dos.py; chmod +x dos.py", "alice")
    assert codes(propose(TOP + "python3 dos.py\n")) == []
    direct = propose(TOP + "./dos.py\n")
    assert codes(direct) == ["called-script-crlf"]
    assert "No such file" in lab.run("cd checks; bash 2>&1 || true", "alice", direct.script)
    assert lab.run("cd checks; bash", "alice", mended(direct).script).strip() == "42"


def test_what_the_script_makes_or_may_skip_is_not_missed(propose):
    for body in (
        "python plain.py --out made.csv\npython plain.py --data made.csv",
        "git clone https://example.org/r.git\ncd r\npython run.py",
        "cat >made.py <<EOF\nprint(1)\nEOF\npython made.py",
        "mkdir -p work && cd work\npython ../plain.py",
        "[[ -f old.py ]] && python old.py\nif false; then module load nothing; fi\npython $(ls) *.py",
        "gfortran a.f90\n./a.out",
        "python train.py --device cpu",
        "python -m venv env\nsource env/bin/activate",
        HOOK + "conda create -y -n new\nconda activate new",
        "#SBATCH -p gpu-gen,a100 -G 2 -a 0-1000\ncd $SLURM_SUBMIT_DIR\n"
        "module purge\nmodule load cuda\nsrun -n 1 python train.py",
    ):
        assert codes(propose(f"{TOP}{body}\n")) == [], body


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a", ["placeholder", "placeholder"]),
        ("b-torch", ["placeholder", "conda-hook"]),
        ("b-cuda", ["not-executable"]),
        ("c", ["no-shebang", "no-output-folder"]),
    ],
)
def test_fix_all_leaves_what_reaches_outside_the_script_to_its_own_button(lab, propose, name, expected):
    proposal = propose((DATA / f"sites/{name}.sh").read_text())
    assert codes(proposal) == expected
    fixed = replace(proposal, script=fix_all(proposal, {}).script)
    assert codes(fixed) == [code for code in expected if code not in ("no-shebang", "conda-hook")]
    assert "results" not in lab.run("ls checks", "alice")


def test_the_sites_own_scripts_reach_slurm_after_one_fix_all_and_their_placeholders(app, lab, propose):
    lab.run("cd checks; mkdir results; chmod +x memtestG80", "alice")
    browser = app.browser("alice")
    for path, copy in product(sorted(DATA.glob("sites/*.sh")), (str, as_copied)):
        form = {"cluster": app.cluster.name, "folder": "checks", "script": copy(path.read_text())}
        fields = answer_fields(browser.post("/jobs/check/", form))
        answers = {name: value or "torch" for name, value in fields.items()}
        script = browser.post("/jobs/paste/", form | answers | {"mend": "all"}).context["form"].cleaned_data["script"]
        # The job of the script's other copy may have started, and written its log, before it was cancelled.
        assert codes(propose(script)) in ([], ["output-exists"]), script
        assert ("--mail-user=alice@example.edu\n" in script) == ("--mail-user" in form["script"])
        assert "##SBATCH --mail" not in script
        assert browser.post("/jobs/paste/", form | {"script": script, "_once": uuid4().hex}).status_code == 302
        app.work()
        job = Job.objects.latest("created_at")
        assert job.remote_id, job.note
        assert "\u00a0" not in lab.run(f"scontrol show job {job.remote_id}; scancel {job.remote_id}")


def test_a_placeholder_is_offered_the_persons_own_account_and_a_partition_with_the_gpu(propose):
    text = TOP + "#SBATCH -A def-<group>\n#SBATCH -p PARTITION --gres=gpu:rtx6000:1\ncd /home/<username>/checks\n"
    proposal = propose(text)
    defaults = {question.key: question.default for question in review(proposal).questions}
    filled = TOP + "#SBATCH -A normal\n#SBATCH -p gpu-gen --gres=gpu:rtx6000:1\ncd /home/alice/checks\n"
    assert fix_all(proposal, defaults).script == filled


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("salloc --gres=gpu:2 --cpus-per-task=4 --mem=16G --time=2:00:00", "gres=gpu:2 cpus-per-task=4 mem=16G"),
        (
            "$ srun -p gpu-gen --gres gpu:rtx6000:1 -c3 \\\n --mem-per-cpu=1G -t 30 --pty bash -i",
            "partition=gpu-gen gres=gpu:rtx6000:1 cpus-per-task=3 mem=3G time=00:30:00",
        ),
    ],
)
def test_a_line_for_working_by_hand_leads_to_a_terminal_of_its_size(app, propose, line, options):
    [problem] = review(propose(f"{TOP}{line}\n")).problems
    script = app.browser("alice").get(problem.session_url).context["script"]
    assert {f"#SBATCH --{option}" for option in options.split()} <= set(script.splitlines())


def test_what_slurmrestd_cannot_carry_is_named_before_submitting(app, lab, propose):
    app.use(lab.site("rest"))
    [problem] = review(propose(TOP + "#SBATCH -c 2\n#SBATCH --hint=nomultithread\n")).problems
    assert (problem.line, problem.message.startswith("--hint=nomultithread cannot be sent")) == (3, True)


def test_a_dry_run_gives_the_start_and_a_request_that_starts_sooner(lab, propose):
    proposal = propose(TOP + "#SBATCH -p a100 --gres=gpu:2 -t 60\npython train.py\n")
    assert forecast.forecast(proposal) == forecast.Forecast(timedelta(), [])
    lab.run("sbatch -p a100 --gres=gpu:3 -t 3:00:00 -o /dev/null --wrap 'sleep 99'", "bob")
    eventually(lambda: lab.run("squeue -h -t running"))
    found = forecast.forecast(proposal)
    assert abs(found.wait - timedelta(hours=3)) < timedelta(minutes=2)
    assert {(option.label, wait) for option, wait in found.sooner} == {
        ("Use 2 × Quadro RTX 6000 (24 GB)", timedelta()),
        ("Use 2 × GeForce GTX 1080 Ti (11 GB)", timedelta()),
        ("Ask for fewer GPUs: 1", timedelta()),
    }
    assert len(lab.run("squeue -h").splitlines()) == 1
    for options, words in (("-C nothing", "No node has the feature"), ("-A course -G 2", "the most that you can")):
        with pytest.raises(Refused, match=words):
            forecast.forecast(propose(f"{TOP}#SBATCH {options}\n"))
