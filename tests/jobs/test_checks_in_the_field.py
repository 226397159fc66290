"""The smallest form of each kind of fault, and of each sound habit that resembles one, that public scripts show."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobs.checks import offline
from jobs.models import Job

TOP = "#!/bin/bash\n"
GPU, TWO = "#SBATCH --gres=gpu:1\n", "#SBATCH --gres=gpu:2\n"
RUN = "python a.py"


@pytest.mark.parametrize(
    ("text", "code", "line", "mended"),
    [
        (f"{RUN} \\\n  # why\n  --n 8\n", "broken-continuation", 3, f"  # why\n{RUN} \\\n  --n 8\n"),
        (f"{RUN} \\\n\n  --n 8\n", "broken-continuation", 3, f"{RUN} \\\n  --n 8\n"),
        (f"{RUN}\n  --n 8\n", "broken-continuation", 2, f"{RUN} \\\n  --n 8\n"),
        (f"{RUN} \\ # why\n  --n 8\n", "broken-continuation", 2, None),
        (f"{RUN} --m 1\\\n--n 8\n", "broken-continuation", 2, f"{RUN} --m 1 \\\n--n 8\n"),
        (f"{RUN} \\\necho done\n", "broken-continuation", 2, f"{RUN}\necho done\n"),
        ("pip install a\\\nmodule load b\n", "broken-continuation", 2, "pip install a\nmodule load b\n"),
        ("python -u $@\n", "script-argument", 2, None),
        (f"{RUN} --key YOUR_API_KEY\n", "placeholder", 2, None),
        (f"{TWO}torchrun --nproc 1 a.py\n", "torchrun-processes", 3, f"{TWO}torchrun --nproc-per-node=gpu a.py\n"),
        ('srun --mpi=pmix "$@"\n', "script-argument", 2, None),
        (f"{RUN} $STAMP\n", "unset-variable", 2, None),
        (
            f"{TWO}n=4\ntorchrun --nproc $n a.py\n",
            "torchrun-processes",
            4,
            f"{TWO}n=4\ntorchrun --nproc-per-node=gpu a.py\n",
        ),
        (
            f"{TWO}python -m torch.distributed.run a.py\n",
            "torchrun-processes",
            3,
            f"{TWO}python -m torch.distributed.run --nproc-per-node=gpu a.py\n",
        ),
        ("rate = 0.1\n", "spaced-assignment", 2, "rate=0.1\n"),
        ('export RATE = "a b"\n', "spaced-assignment", 2, 'export RATE="a b"\n'),
        ("modul load cuda\n", "misspelt-command", 2, "module load cuda\n"),
        (f"{RUN} &\necho started\n", "no-wait", 2, f"{RUN} &\necho started\nwait\n"),
        ('cd "$(dirname "$0")"\n', "script-folder", 2, 'cd "${SLURM_SUBMIT_DIR}"\n'),
        (f"rate=${{1:?give a rate}}\n{RUN} $rate\n", "script-argument", 2, None),
        (f'if [ -z "$1" ]; then exit 1; fi\n{RUN} $1\n', "script-argument", 2, None),
        (f'{RUN} --seed "$SLURM_ARRAY_TASK_ID"\n', "no-array", 2, None),
        (f"{RUN} --words $words\n", "unset-variable", 2, None),
        (f"{RUN} --seed $SEED\n", "unset-variable", 2, None),
        (f"epochs=3\n{RUN} $epoch\n", "unset-variable", 3, f"epochs=3\n{RUN} $epochs\n"),
        ("cd $PBS_O_WORKDIR\n", "unset-variable", 2, "cd $SLURM_SUBMIT_DIR\n"),
        (f"#SBATCH -N 2\n{RUN}\n", "idle-nodes", 2, f"#SBATCH --nodes=1\n{RUN}\n"),
        (f"{GPU}CUDA_VISIBLE_DEVICES=1 {RUN}\n", "absent-gpu", 3, f"{GPU}{RUN}\n"),
        (f"{GPU}{RUN} --device cuda:1\n", "absent-gpu", 3, None),
        (f"{GPU}apptainer run a.sif\n", "container-without-gpu", 3, f"{GPU}apptainer run --nv a.sif\n"),
        (f"{TWO}torchrun a.py\n", "torchrun-processes", 3, f"{TWO}torchrun --nproc-per-node=gpu a.py\n"),
        (f"{GPU}torchrun --nproc 4 a.py\n", "torchrun-processes", 3, f"{GPU}torchrun --nproc-per-node=gpu a.py\n"),
        (f"{GPU}module load python\ncd study\n", "no-program", 4, None),
        ("#SBATCH --account=PROJECT_ID\n", "placeholder", 2, None),
        ('data="/path/to/data"\n', "placeholder", 2, None),
        (f"source activate <env>\n{RUN}\n", "placeholder", 2, None),
        ("#SBATCH -o $HOME/a.log\n", "variable-in-directive", 2, None),
        ("#SBATCH --time=24:00\n", "time-unit", 2, "#SBATCH --time=24:00:00\n"),
        ("python code\\train.py\n", "windows-path", 2, "python code/train.py\n"),
        (f'{RUN} \\\n --in "..\\sets\\a.csv"\n', "windows-path", 3, f'{RUN} \\\n --in "../sets/a.csv"\n'),
        ("cd study\\code\n", "windows-path", 2, "cd study/code\n"),
        ("cd C:\\Users\\ada\n", "windows-path", 2, None),
        ("source venv\\Scripts\\activate\n", "windows-path", 2, None),
        ("#SBATCH -D study\\code\n", "windows-path", 2, "#SBATCH -D study/code\n"),
        ("apptainer run SIF_IMAGE_NAME.sif\n", "placeholder", 2, None),
        ("cd /home/your_username/study\n", "placeholder", 2, None),
        ("cache='/home/xxx/cache'\n", "placeholder", 2, None),
        (f"{RUN} --from ./path_to_weights.pt\n", "placeholder", 2, None),
        ('sets="${SETS:-/path/to/sets}"\n', "placeholder", 2, None),
        (f"source activate ENV_NAME\n{RUN}\n", "placeholder", 2, None),
        (f'if [ $# -lt 1 ]; then\n  exit 2\nfi\n{RUN} "$@"\n', "script-argument", 2, None),
        ('DATA_DIR="${DATA_DIR:?name it}"\n', "unset-variable", 2, None),
        ('n="${1:-}"\n[ -z "$n" ] && { echo no; exit 1; }\n', "script-argument", 2, None),
        ('n=""\nwhile getopts n: o; do n=$OPTARG; done\n[[ -n $n ]] || exit 1\n', "unset-variable", 4, None),
        (f"rate=\n{RUN} --rate $rate\n", "unset-variable", 2, None),
        (f"source ~/.bashrc\n{RUN} --rate $rate\n", "unset-variable", 3, None),
        (f"{RUN} --from $MODEL_PATH\n", "unset-variable", 2, None),
        (f"{TWO}{RUN} --cards $SLURM_GPUS_PER_NODE\n", "unset-variable", 3, None),
        ('set -eu\necho "$SLURM_ARRAY_TASK_ID"\n', "no-array", 3, None),
        (f"#SBATCH -a 1-2\nn=(8 '1 6')\n{RUN} ${{n[$SLURM_ARRAY_TASK_ID]}}\n", "array-past-list", 2, None),
        ('rate= "0.1"\n', "spaced-assignment", 2, 'rate="0.1"\n'),
        ("python -m study/fit.py\n", "wrong-interpreter", 2, "python -m study.fit\n"),
        ("bash a.py\n", "wrong-interpreter", 2, "python3 a.py\n"),
        ("python a.ipynb\n", "wrong-interpreter", 2, None),
        (f"srun -n 1\n{RUN}\n", "empty-step", 2, None),
        ("srun --pty bash\n", "interactive", 2, None),
        (f"#SBATCH -N 1\nsrun -N 2 {RUN}\n", "step-too-large", 3, None),
        (f"{GPU}sleep infinity\n", "no-program", 3, None),
        (f"{TWO}export CUDA_VISIBLE_DEVICES=0\n{RUN}\n", "idle-gpus", 3, None),
        (f"{TWO}CUDA_VISIBLE_DEVICES=1 {RUN}\n", "idle-gpus", 3, None),
        (f"CUDA_VISIBLE_DEVICES=0 {RUN}\n", "no-gpu", 2, f"{GPU}CUDA_VISIBLE_DEVICES=0 {RUN}\n"),
        (
            f"#SBATCH -N 2\nfirst=$SLURM_NODELIST\n{RUN} --deepspeed a.json\n",
            "idle-nodes",
            2,
            f"#SBATCH --nodes=1\nfirst=$SLURM_NODELIST\n{RUN} --deepspeed a.json\n",
        ),
        (f"{GPU}torchrun --nnodes=2 a.py\n", "torchrun-nodes", 3, None),
        (f"{GPU}#SBATCH -N 2\nsrun torchrun --standalone a.py\n", "torchrun-nodes", 4, None),
        (f"{TWO}#SBATCH --ntasks-per-node=2\nsrun torchrun --nproc 2 a.py\n", "torchrun-processes", 4, None),
        (
            f"{TWO}uv run accelerate launch --num_processes 4 a.py\n",
            "torchrun-processes",
            3,
            f"{TWO}uv run accelerate launch --num_processes=2 a.py\n",
        ),
        (f"srun --gpus-per-task=1 {RUN}\n", "no-gpu", 2, f"{GPU}srun --gpus-per-task=1 {RUN}\n"),
        ("torchrun a.py\n", "no-gpu", 2, f"{GPU}torchrun a.py\n"),
        (f"{RUN} --cuda\n", "no-gpu", 2, f"{GPU}{RUN} --cuda\n"),
        ("export NUM_GPUS=1\nbash a.sh\n", "no-gpu", 2, f"{GPU}export NUM_GPUS=1\nbash a.sh\n"),
        (f"{GPU}{RUN} --n_gpus 2\n", "absent-gpu", 3, None),
        (f"{TWO}{RUN} --gpu_ids 1,2\n", "absent-gpu", 3, None),
        (f"{TWO}{RUN} trainer.devices=1\n", "idle-gpus", 3, None),
        (f"{TWO}{RUN} --device cuda:0\n", "idle-gpus", 3, None),
        (f"{TWO}#SBATCH -n 2\n{RUN} --strategy ddp\n", "idle-gpus", 4, None),
        (f"{GPU}srun --gres=gpu:2 {RUN}\n", "step-too-large", 3, None),
        (f"#SBATCH -n 2\nsrun -n 4 {RUN}\n", "step-too-large", 3, None),
        ("./start\ntail -f a.log\n", "never-ends", 3, None),
        ("sudo make install\n", "needs-root", 2, None),
        (f"#SBATCH -N 2\nsrun hostname\n{RUN}\n", "idle-nodes", 2, f"#SBATCH --nodes=1\nsrun hostname\n{RUN}\n"),
        (f"{GPU}#SBATCH -N 2\nsrun torchrun --nnodes 2 --node_rank $SLURM_NODEID a.py\n", "torchrun-nodes", 4, None),
        (f"{GPU}#SBATCH -N 2\nsrun torchrun --nnodes 2 --master_addr localhost a.py\n", "torchrun-nodes", 4, None),
        ("#SBATCH --mem-per-cpu=4\n", "memory-unit", 2, "#SBATCH --mem-per-cpu=4G\n"),
        ("export KEY=...\n", "placeholder", 2, None),
        ('sets="/home/<name>/sets"\n', "placeholder", 2, None),
        (f"{RUN} --rate {{{{ rate }}}}\n", "placeholder", 2, None),
        ("venv/bin/activate\n", "wrong-interpreter", 2, "source venv/bin/activate\n"),
        ('cd "~/my study"\n', "quoted-home", 2, 'cd "$HOME/my study"\n'),
        (f"{RUN}\n  model.depth=2\n", "broken-continuation", 2, f"{RUN} \\\n  model.depth=2\n"),
        ("out=runs/$name\nname=a\nls $out\n", "unset-variable", 2, None),
        ("set -u\nexport PYTHONPATH=src:$PYTHONPATH\n", "unset-variable", 3, None),
        ("mpirun -np $SLURM_NTASKS ./a\n", "unset-variable", 2, None),
        (f"{RUN} model=$MODEL\n", "unset-variable", 2, None),
        (f"{RUN} --from sets/$SET.csv\n", "unset-variable", 2, None),
        ('source ~/.bashrc\n: "${RUN_ID:?}"\n', "unset-variable", 3, None),
        ('file="${1:-${file:-}}"\n[ -f "$file" ] || exit 1\n', "unset-variable", 3, None),
        (f'[[ $# -ge 1 ]] || exit 1\n{RUN} "$@"\n', "script-argument", 2, None),
        (f'n=$1\nif [ "$n" = a ]; then m=1; fi\n{RUN} --n $n\n', "script-argument", 2, None),
        (f"n=$1\nwhile [ $# -gt 0 ]; do shift; done\n{RUN} $n\n", "script-argument", 2, None),
        (f"sbatch <<END\n#!/bin/bash\n{RUN} $1\nEND\n", "script-argument", 4, None),
        (f"{RUN} | tee logs/$kind.txt\n{RUN} $kind\n", "unset-variable", 3, None),
        (f"{RUN} --version $1\n", "script-argument", 2, None),
        (f"{RUN} rate=$rate\n", "unset-variable", 2, None),
        (': "${RUN_DIR:?set it first}"\necho "RUN_DIR=$RUN_DIR"\n', "unset-variable", 2, None),
        (f'echo "the set of $1"\n{RUN} $1\n', "script-argument", 3, None),
        (f"n=$((SLURM_ARRAY_TASK_ID % 3))\n{RUN} $n\n", "no-array", 2, None),
        (f"#SBATCH -a 0-2\nn=(8 16)\ni=$SLURM_ARRAY_TASK_ID\n{RUN} ${{n[$i]}}\n", "array-past-list", 2, None),
        ('export HF_TOKEN="hf_..."\n', "placeholder", 2, None),
        ('sets="path to the sets"\n', "placeholder", 2, None),
        (f"{GPU}wget example.org/a.tar\ntar xf a.tar\n", "idle-gpus", 4, None),
        (f"{TWO}cmake -B build\nmake -j8\n", "idle-gpus", 4, None),
        (f"{GPU}python -V\n{RUN} --device cpu\n", "idle-gpus", 4, None),
        (f"{GPU}export CUDA_VISIBLE_DEVICES=-1\n{RUN}\n", "idle-gpus", 4, None),
        (f"{GPU}source a/bin/activate\necho ready\n", "no-program", 4, None),
        ("cd $SLURM_SUBMIT_DIR\nsource ${0%/*}/a.sh\n", "script-folder", 3, None),
    ],
)
def test_a_fault_holds_the_job_back_and_is_mended(text, code, line, mended):
    [problem] = offline.check(TOP + text)
    assert (problem.code, problem.severity, problem.line) == (code, "warning", line)
    assert (problem.fix and problem.fix.edit()) == (mended and TOP + mended)
    assert mended is None or offline.check(TOP + mended) == []


@pytest.mark.parametrize("text", ["%s\nmodule load b", "module list\n%s", "ml purge\nmodule load CUDA/12 gcc\n%s"])
def test_a_module_command_that_cannot_have_brought_conda_does_not_excuse_a_missing_hook(text):
    assert [problem.code for problem in offline.check(TOP + text % "conda activate a")] == ["conda-hook"]


def test_a_log_in_a_windows_folder_is_moved_into_it():
    [problem] = offline.check(f"{TOP}#SBATCH --output=logs\\%j.out\n")
    assert problem.fix.edit() == f"{TOP}#SBATCH --output=logs/%j.out\n"


@pytest.mark.parametrize(("first", "mended"), [("#!/usr/bin/env bash -l", "#!/bin/bash -l\n"), ("#!/bash/bin", TOP)])
def test_a_first_line_that_linux_cannot_start_is_mended(first, mended):
    [problem] = offline.check(f"{first}\n")
    assert (problem.code, problem.fix.edit()) == ("bad-shebang", mended)


def test_an_empty_node_count_is_refused():
    assert [(problem.severity, problem.line) for problem in offline.check(f"{TOP}#SBATCH --nodes=\n")] == [("error", 2)]


@pytest.mark.parametrize(
    "text",
    [
        "#SBATCH --mail-user=your.name@example.edu\n",
        "# SBATCH --mem=8G\n",
        "#SBATCH -J $name\n",
        "ls\n#SBATCH --mail-type=END\n",
        f"{GPU}apptainer exec a.sif wget example.org/a\n",
        "ls $IMAGES/a.sif\n",
        f"{GPU}CUDA_VISIBLE_DEVICES=0,1 {RUN}\n",
        "#SBATCH --output=logs\\%j.out\n",
        "#SBTACH -e a.err\n",
        f"apptainer exec --nv a.sif {RUN}\n",
        "#SBATCH --mem=8G\nls\n#SBATCH --mem=8G\n",
        "export PYTHONPATH=/path/to/study:$PYTHONPATH\n",
        f"#SBATCH -p cpu\nnvidia-smi\n{RUN}\n",
        f"{TWO}torchrun --nproc 2 a.py\ntorchrun --nproc 1 b.py\n",
        f"{TWO}#SBATCH -n 2\n{RUN}\n",
        f'{RUN} --run_name "try_$kind" | tee logs/$kind.txt\n',
    ],
)
def test_a_remark_on_a_job_that_works_is_a_note(text):
    assert [problem.severity for problem in offline.check(TOP + text)] == ["note"]


@pytest.mark.parametrize(
    "text",
    [
        ": ${HOME:?set it to <folder> first}\n",
        f"{RUN} \\\n  --n 8 \\\n  # --m 1\n\necho done\n",
        f'options=(\n  --n 8\n)\n{RUN} "${{options[@]}}" "$@"\n',
        f"conda run -n a \\\n  {RUN}\n",
        f"srun \\\n  {RUN} --n 8\\\n  --m 1\n",
        f'rate=${{1:-0.1}}\nn=$2\n[ -z "$n" ] && n=3\n{RUN} $rate $n\n',
        "while [[ $# -gt 0 ]]; do case $1 in -h) exit;; esac; shift; done\n",
        f"run() {{ {RUN} --n $1; }}\nrun 3\nawk '{{print $1}}' a\n",
        f"for n in 1 2; do {RUN} --n $n; done\nwhile read -r a b; do ls $a $b; done <list\n",
        f"#SBATCH --export=ALL,SEED=1\n{RUN} --seed $SEED --data $SCRATCH\n",
        f"source settings.sh\n{RUN} --rate $rate\n",
        f'echo "$0, task $SLURM_ARRAY_TASK_ID"\n{RUN} --seed ${{SLURM_ARRAY_TASK_ID:-0}}\n',
        'cd "${SLURM_SUBMIT_DIR:-$(dirname "$0")}"\n',
        f"{RUN} &\n{RUN} &\nwait\n",
        f"nvidia-smi -l 9 || true &\n{RUN}\n",
        f"#SBATCH -N 2\nmpirun {RUN}\n",
        "#SBATCH -N 2\nbash launch.sh\n",
        f"{TWO}CUDA_VISIBLE_DEVICES=1 {RUN} &\nCUDA_VISIBLE_DEVICES=0 {RUN}\nwait\n# CUDA_VISIBLE_DEVICES=3\n",
        f"{TWO}{RUN}\nCUDA_VISIBLE_DEVICES=0 {RUN}\n",
        "#SBATCH --time=30:00\n",
        f"#SBATCH -N 2 -n 1\n{RUN}\n",
        f"{TWO}#SBATCH -N 2\nsrun torchrun --nnodes $SLURM_NNODES --nproc 2 a.py\n",
        f"{TWO}#SBATCH -N 2\nsrun accelerate launch --num_processes 4 a.py\n",
        f"{RUN} --match 'a\\.py' --sep a\\tb my\\ file.txt\nprintf 'a\\nb.txt'\n",
        f"path_to_sets=sets IMAGE_NAME=a\n{RUN} $path_to_sets /home/$USERNAME $IMAGE_NAME.sif\n",
        'n=$(ls)\nif [ -z "$n" ]; then\n  exit 1\nfi\n',
        'n="${1:-3}"\n[ -z "$n" ] && exit 1\n',
        'source settings.sh\n: "${SETS:?}"\n',
        "if [ $# -eq 0 ]; then\n  n=3\nelse\n  exit 1\nfi\n",
        f"extra_args=$1\n{RUN} $extra_args\n",
        f'resume=""\n{RUN} --from "$resume"\n',
        f"#SBATCH -a 0-1\nn=(8 16)\n{RUN} ${{n[$SLURM_ARRAY_TASK_ID]}}\n",
        f"CUDA_VISIBLE_DEVICES= {RUN}\n",
        f"{GPU}{RUN} &\nsleep infinity\n",
        f"{TWO}options=--nproc=2\ntorchrun $options a.py\n",
        f"{GPU}module load python\nsource train.sh\n",
        f"{GPU}module load cuda\nnvidia-smi\n",
        f"{TWO}make\nmake run\n",
        f"{GPU}nvcc a.cu\n",
        f"{GPU}{RUN} --device cpu\n{RUN} --device cuda\n",
        f'{GPU}work="{RUN}"\neval "$work"\n',
        f"#sbatch -p gpu train.sbatch\n{RUN}\n",
        f"{TWO}accelerate launch --num_processes 1 grpo.py\n",
        'cat "$(realpath "$0")"\n',
        "#SBATCH -p cpu\ntorchrun --standalone a.py\n",
        "module load cuda site-tools\nconda activate a\n",
        "torchrun --nproc 2 a.py --backend gloo\n",
        f"{RUN} --use_gpu False --n_gpus 0\n",
        f"{GPU}{RUN} --gpu 1 --gpu_id 0\n",
        f"{GPU}#SBATCH -N 2\nsrun torchrun --nnodes 2 --rdzv-backend c10d --node_rank $SLURM_NODEID a.py\n",
        f"{RUN} &\ntail -f a.log\n",
        "cat >a.sh <<'END'\nls $1\nEND\ncat >b.sh <<END\nls \\$1\nEND\n",
        f'here=$(dirname "$0")\n{RUN}\n',
        "set -u\nexport PYTHONPATH=src:${PYTHONPATH:-}\n",
        f"{GPU}nvidia-smi\ndf -h .\nuntil rm go-on; do sleep 1; done\n",
    ],
)
def test_a_sound_habit_gets_no_remark(text):
    assert offline.check(TOP + text) == []


PIECES = [RUN, " \\", "\n", "\n", " --n", "--m", " # a", " $a", " $1", "${b:?", "}", '"', " = ", " &", "torchrun", "é"]


@settings(max_examples=40)
@given(st.lists(st.sampled_from(PIECES), max_size=14))
def test_every_problem_is_on_a_line_of_the_script_and_its_fix_changes_it(parts):
    text = TOP + TWO + "".join(parts) + "\n"
    for problem in offline.check(text):
        assert 1 <= problem.line <= text.count("\n")
        assert not problem.fix or problem.fix.edit() != text


def test_a_note_is_shown_and_holds_nothing_back(app, alice):
    noted = f"{TOP}#SBATCH -t 5\n#SBATCH --mail-user=your.name@example.edu\ntrue\n"
    cluster = app.request("true").cluster
    found = app.api("alice").post("/api/v1/checks", {"cluster": cluster, "script": noted}, "application/json").json()
    assert [problem["severity"] for problem in found["problems"]] == ["note"]
    held = alice.post("/jobs/paste/", {"cluster": cluster, "script": f"{noted}ls $1\n"})
    assert held.status_code == 422
    assert held.text.count("This does not hold the job back.") == 1
    assert alice.post("/jobs/paste/", {"cluster": cluster, "script": noted}).status_code == 302
    assert Job.objects.count() == 2
