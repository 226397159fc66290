"""Each case is a sound script beside the faulty one that it resembles, so that a rule must tell the two apart."""

import weakref

import pytest

from jobs.checks import offline, work
from jobs.checks.problem import Draft
from schedulers.slurm.render import Recipe, render

TOP = "#!/bin/bash\n"
GPU, TWO = "#SBATCH --gres=gpu:1\n", "#SBATCH --gres=gpu:2\n"
NODES = f"{GPU}#SBATCH -N 2\n"
RUN = "python a.py"
RANKED = "torchrun --nnodes 2 --node_rank $SLURM_NODEID a.py"


def held_back(script):
    text = script if script.startswith("#!") else TOP + script
    return [problem.code for problem in offline.check(f"{text}\n") if problem.holds_back]


@pytest.mark.parametrize(
    ("code", "script", "faulty", "sound"),
    [
        ("conda-hook", "#!/bin/bash %s\nconda activate a", "-e", "-el"),
        ("conda-hook", "conda activate a || %s", "exit", "source activate a"),
        ("conda-hook", "conda activate a\n%s python a.py", "time", "conda run -n a"),
        ("conda-hook", "%s\nconda activate a", "conda init", "spack load miniconda3"),
        ("conda-hook", "%s\nsource conda.sh\nstart", "conda activate a", "start() { conda activate a; }"),
        ("conda-hook", "conda activate a || true\n%s", "source deactivate", "source activate a"),
        ("no-gpu", f"%snvidia-smi\n{RUN}", "set -e\n", ""),
        ("no-gpu", f"#SBATCH -p %s\nnvidia-smi\n{RUN}", "gpu", "short"),
        ("no-gpu", f"#SBATCH -p short\nnvidia-smi\n{RUN} %s", "--device cuda", ""),
        ("no-gpu", "nvidia-smi\n%s", "date", RUN),
        ("no-gpu", "#SBATCH --gres=%s:4\ntorchrun --nproc 4 a.py", "lscratch", "dcu"),
        ("no-gpu", f"{RUN} --gpu %s", "--seed 1", "-1"),
        ("no-gpu", "%s --gpus 2 a.sh", "./train", "sbatch"),
        ("no-gpu", "python %s.py --ngpus 8", "train", "with_submitit"),
        ("no-gpu", "./%s", "deviceQuery", "nbody"),
        ("no-gpu", "accelerate launch %s a.py", "--multi_gpu", ""),
        ("no-gpu", 'CMD="torchrun \\\n  --nproc_per_node=4 a.py %s"\nsrun bash -c "$CMD"', "", "--backend gloo"),
        ("no-gpu", f"#SBATCH -p %s\nmodule load amber/22-gpu\n{RUN}", "gpu", "short"),
        ("no-gpu", f"#SBATCH -p %s\nmodule load amber/22-gpu\n{RUN}", "gpu,a100", "gpu,short"),
        ("no-gpu", f"#SBATCH -p gpu %s\nmodule load amber/22-gpu\n{RUN}", "", "--gres=gpu:0"),
        ("no-gpu", "#SBATCH -p gpu\nmodule load cuda\n%s", "python train.py", "pip install -r a.txt"),
        ("no-gpu", "#SBATCH -p gpu\nmodule load cuda/12.1\npython %s.py", "train", "score"),
        ("no-gpu", f"#SBATCH -p gpu\nnvidia-smi%s\n{RUN}", "", " || true"),
        ("no-gpu", "docker run %s study", "--gpus all", "--rm"),
        ("conda-hook", "conda activate a\nmpirun --map-by core %s a.py", "python", "/opt/env/bin/python"),
        ("conda-hook", "%sconda activate a\n/opt/env/bin/python a.py", "set -e\n", ""),
        ("conda-hook", "conda activate a\n%s\n/opt/env/bin/python a.py", "pip install b", "date"),
        ("absent-gpu", f"{GPU}export CUDA_VISIBLE_DEVICES=1,0\n%s{RUN}", "", "srun "),
        ("step-too-large", "#SBATCH -n 4\nsrun %s mpirun -np 4 ./solve", "", "-n 1"),
        ("step-too-large", "#SBATCH -n %s\nsrun apptainer exec a.sif mpirun ./solve", "4", "1"),
        ("container-command", "apptainer exec --overlay a.sif %s bash -c ./solve", "", "b.sif"),
        ("no-wait", f"{RUN} &\nfor n in $(seq 3); do %s; done", "echo $n", "wait"),
        ("no-wait", f"{{\n{RUN} &\n}} %s", "> log", "2>&1 | tee log"),
        ("unset-variable", "module load %s\napptainer exec -B data $IMAGE ./solve", "apptainer", "pytorch"),
        ("unset-variable", f"source %s\n{RUN} --n $STATES", "/opt/cuda/12/setup.sh", "settings.sh"),
        ("unset-variable", f"git checkout %s\n{RUN}", "$COMMIT", "${COMMIT:-main}"),
        ("unset-variable", f"set -u\n%s\nexport LD_LIBRARY_PATH=lib:$LD_LIBRARY_PATH\n{RUN}", "date", "ml gcc"),
        ("script-argument", "./solve %s case$1.dat", "<", ">"),
        ("script-argument", 'bash -c "cd code; %s$*"', "", "./solve "),
        ("placeholder", f"{RUN} '%s'", "<INPUTS>", "<MASK>"),
        ("placeholder", f'{RUN} --from "runs/%s.pt"', "REPLACE_WITH_RUN", "${REPLACE_WITH_RUN:-a}"),
        ("no-gpu", "#SBATCH -C v100\npython %s.py", "train", "prepare_training"),
        ("no-gpu", "#SBATCH -w %s\naccelerate launch a.py", "gpu[01-02,07] -N 1", "node01"),
        ("no-gpu", "module load cuda\npython %s.py", "finetune", "constrain"),
        ("no-gpu", "apptainer exec --nv a.sif python train.py %s", "", "--device cpu"),
        ("no-gpu", f"#SBATCH -J %s\nmodule load cuda\n{RUN}", "on-gpu", "no-gpu"),
        ("no-gpu", "#SBATCH %s\nmodule load cuda\npython train.py", "-c 2", "-p short"),
        ("no-gpu", "./%s", "sum_cuda", "build_cuda.sh"),
        ("no-gpu", "nvcc sum.cu -o sum\n%s", "./sum", "ls sum"),
        ("no-gpu", "#SBATCH -p %s\ntorchrun --standalone a.py", "short", "cpu"),
        ("no-gpu", f"#SBATCH -p short\nexport CUDA_VISIBLE_DEVICES=%s\n{RUN}", "0", "-1"),
        ("no-gpu", f"DEVICE=${{DEVICE:-%s}}\n{RUN} --on $DEVICE", "cuda", "auto"),
        ("no-gpu", "gmx mdrun -nb %s", "gpu", "auto"),
        ("idle-gpus", f"{TWO}{RUN} --gpu_id %s", "0", "0 1"),
        ("idle-gpus", f"{TWO}{RUN} --gpu 0\n%s", "ls", "bash b.sh"),
        ("idle-gpus", f"{TWO}vllm serve a/b %s", "", "-tp 2"),
        ("idle-gpus", f"{TWO}srun --gpus-per-task=1 %s {RUN}", "", "-n 2"),
        ("idle-nodes", "#SBATCH -N %s\nmatlab -batch fit", "2", "1"),
        ("idle-nodes", "#SBATCH -N 2 --ntasks-per-node=8\nmpirun -np %s ./a", "8", "9"),
        ("idle-nodes", "#SBATCH -N 2 --ntasks-per-node=8\nmpirun -np 8 %s ./a", "", "--map-by node"),
        ("local-environment", f"#SBATCH -N 2\n%s virtualenv $SLURM_TMPDIR/env\nsrun {RUN}", "", "srun"),
        ("container-command", "apptainer exec a.sif %s", "source env.sh", "bash -c 'source env.sh'"),
        ("container-command", f"{GPU}apptainer exec %s {RUN}", "a.sif --nv", "--nv a.sif"),
        ("container-command", "apptainer exec %s a.sif --all", "", "tools inspect"),
        ("container-command", "apptainer exec %s -e b.sif ls", "a.sif", "--overlay=a.sif"),
        ("torchrun-option", f"{GPU}torchrun %s=3 a.py", "--lr", "--of-a-later-release"),
        ("no-gpu", "%s\npython gpu_sum.py", "module load cuda", "#SBATCH -J gpu-sum"),
        ("no-gpu", "#SBATCH %s\ntorchrun a.py", "-c 2", "--gres=gpu:0"),
        ("idle-gpus", f"{TWO}{RUN} --gpu %s", "0", "1"),
        ("idle-gpus", f"{TWO}{RUN} --device 0 %s", "", "--teacher_device 1"),
        ("idle-gpus", f"{TWO}#SBATCH %s\nsrun --gpus-per-task=1 {RUN}", "-c 2", "--ntasks-per-gpu=1"),
        ("container-command", "apptainer shell a.sif %s", f"\n{RUN}", f"<<END\n{RUN}\nEND"),
        ("torchrun-option", f"{GPU}torchrun --standalone %s", "--epochs 3 a.py", "a.py --epochs 3"),
        ("torchrun-option", f"{GPU}torchrun --master_addr=%s a.py", "a --seed=1", "$(hostname --fqdn)"),
        ("torchrun-processes", f"{TWO}#SBATCH -n %s\nsrun accelerate launch --num_processes 2 a.py", "2", "1"),
        ("swallowed-list", f"while read -r n; do\n  srun {RUN} $n %s\ndone <seeds", ">log", "</dev/null"),
        ("swallowed-list", f"ls | while IFS= read %s n; do srun {RUN} $n; done", "-r", "-ru 3"),
        ("swallowed-list", f"while read n %s; do srun {RUN} $n; done <seeds 3<seeds", "", "<&3"),
        ("swallowed-list", f"while read n; do srun %s {RUN} $n; done <seeds", "-u", "--input=none"),
        ("idle-gpus", "%smodule load conda\nconda env create -f a.yml", TWO, GPU),
        ("idle-gpus", f"{TWO}pip install -r a.txt\n%s", "ls", RUN),
        ("no-gpu", "%s <<END\nx = y.cuda()\nEND", "python", "sbatch"),
        ("no-gpu", "python <<END\nif %s: y.cuda()\nEND", "big", "torch.cuda.is_available()"),
        ("torchrun-processes", f"{TWO}%s torchrun", "uv run", f"{RUN} --launcher"),
        ("torchrun-processes", f"{TWO}%s\ntorchrun --nproc 1 b.py", "ls", "torchrun --nproc $SLURM_GPUS_ON_NODE a.py"),
        ("torchrun-processes", f"{TWO}accelerate launch --num_processes 1 a.py %s", "", "--device_map auto"),
        ("torchrun-processes", f"{GPU}if [ -f many ]; then torchrun --nproc 4 a.py; %s fi", "", f"else {RUN};"),
        (
            "torchrun-processes",
            f"{TWO}#SBATCH --ntasks-per-node=2\n%s torchrun --nproc $SLURM_NTASKS_PER_NODE a.py",
            "srun",
            "",
        ),
        (
            "torchrun-processes",
            f"{TWO}#SBATCH --ntasks-per-node=2\nSRUN_ARGS=-n1\nsrun %s torchrun --nproc 2 a.py",
            "-l",
            "$SRUN_ARGS",
        ),
        ("torchrun-nodes", f"{NODES}srun bash -lc %s", f'"{RANKED}"', f"'{RANKED}'"),
        ("torchrun-nodes", f"{NODES}srun --mpi pmix %s {RANKED}", "", "--ntasks=1"),
        ("idle-nodes", f"#SBATCH -N 2\n%s {RUN}", "time", "mpprun"),
        ("idle-nodes", f"#SBATCH -N 2\n{RUN} --hosts %s", "1", "$SLURM_JOB_NODELIST"),
        ("container-without-gpu", f"{GPU}module load %s\napptainer run a.sif", "cuda", "rocm"),
        ("container-without-gpu", f"{GPU}apptainer run prepare.sif\n%s", "ls", RUN),
        (
            "absent-gpu",
            f"{GPU}%s\n  {RUN} --device cuda:1\n%s",
            ("for n in 1; do", "done"),
            ("if [ -f a ]; then", "fi"),
        ),
        ("no-program", f"{GPU}source %s", "~/.bashrc", "src/train.sh"),
        ("no-program", f"{GPU}module %s cuda", "load", "avail"),
        ("idle-gpus", f"{GPU}hf download a/b\n%s", "du -sh . | cut -f1", "python -c 'import a; print(a.fit())'"),
        ("idle-gpus", f"{GPU}{RUN} %s=cpu", "trainer.accelerator", "offload.device"),
        ("idle-gpus", f"{GPU}{RUN} --device cpu %s", "", "--teacher cuda"),
        ("idle-gpus", f"{GPU}%s\nexport CUDA_VISIBLE_DEVICES=-1\n{RUN}", "ls", RUN),
        ("idle-gpus", f"{TWO}#SBATCH -n 2\nexport MASTER_PORT=2000\n{RUN} %s", "--strategy ddp", "--model ddpm"),
        ("no-gpu", f"{RUN}\n%s\n{RUN} --device cuda", "date", "exit 0"),
        ("no-gpu", "fit() {\n  torchrun a.py\n}\n%s", "fit", RUN),
        ("no-gpu", f"if [ -f a ]; then torchrun a.py; else {RUN} %s; fi", "--device cuda", ""),
        ("no-gpu", f"%s\nexport CUDA_VISIBLE_DEVICES=0\n%s\n{RUN}", ("", ""), ("if [ -f a ]; then", "fi")),
        ("no-gpu", f"DEVICE=cuda\n%s=mps\n{RUN} --on $DEVICE", "OTHER", "DEVICE"),
        ("no-gpu", f"export %s\n{RUN}", "NUM_GPUS=2", "NCCL_DEBUG=INFO"),
        ("no-gpu", "%s device=cuda a.log", RUN, "grep"),
        ("no-gpu", "python %s.py --cuda", "a", "install"),
        ("no-gpu", f"{RUN} --device %s", "0", "-1"),
        ("no-gpu", "torchrun a.py %s", "", "--no-cuda"),
        ("no-gpu", "module load cuda\npython %s.py", "train", "split_train_test"),
        ("no-gpu", f"set -e\n%s\nnvidia-smi\n{RUN}", "date", "set +e"),
        ("no-gpu", f"set -e%s\nnvidia-smi | head\n{RUN}", "o pipefail", ""),
        ("idle-nodes", f"#SBATCH -N 2\n%s {RUN} --out $(pwd)", "time", "srun"),
        ("idle-nodes", f"#SBATCH -N 2\n%s\n{RUN}", "wandb login", "fluent 3d -i a.jou"),
        ("idle-nodes", f"#SBATCH -N 2\nsource %s.sh\n{RUN}", "settings", "launch"),
        ("idle-nodes", f"#SBATCH -N 2\nport=$(%s)\n{RUN}", "shuf -i 2000-3000 -n1", "bash b.sh"),
        ("absent-gpu", f"{GPU}%s 'device cuda:3'\n{RUN}", RUN, "grep -c"),
        ("absent-gpu", f"{GPU}%sexport CUDA_VISIBLE_DEVICES=3\n{RUN}", "", "[ -f a ] && "),
        ("absent-gpu", f"{GPU}export CUDA_VISIBLE_DEVICES=3\n%s\n{RUN}", "", "export CUDA_VISIBLE_DEVICES=0"),
        ("absent-gpu", f"{GPU}python %s.py --tensor-parallel-size 8", "serve", "convert_weights"),
        ("idle-gpus", f"{TWO}%s\n{RUN} --device cuda:0", "git pull", "gmx mdrun"),
        ("idle-gpus", f"{TWO}{RUN} --device cuda:0 %s", "", "--judge cuda:1"),
        ("idle-gpus", f"{TWO}export CUDA_VISIBLE_DEVICES=0\n{RUN} %s", "", "--gpus 0,1"),
        ("idle-gpus", f"{TWO}%s\nmake", "cmake .", "cd study"),
        ("idle-gpus", f"{GPU}{RUN} --device cpu %s", "", "--gpu_layers 30"),
        ("idle-gpus", f"{TWO}%s\nexport CUDA_VISIBLE_DEVICES=0\n%s\n{RUN}", ("", ""), (": <<OLD", "OLD")),
        ("mig-slices", "#SBATCH -G 1g.10gb:2\n%s", RUN, "bash both.sh"),
        ("torchrun-processes", f"{TWO}%s\ntorchrun --nproc 1 b.py", "ls", "deepspeed a.py"),
        ("torchrun-processes", f"{TWO}n=1\n%s\ntorchrun --nproc $n a.py", "ls", "((n++))"),
        ("torchrun-processes", "#SBATCH --gres=gpu:8\naccelerate launch --num_processes %s a.py", "4", "7"),
        ("torchrun-processes", f"{GPU}torchrun --nproc 4 a.py --backend %s", "nccl", "gloo"),
        ("torchrun-processes", f"{TWO}#SBATCH -n %s\nsrun torchrun --nproc $SLURM_GPUS_ON_NODE a.py", "2", "1"),
        ("torchrun-nodes", "#SBATCH %s\nsrun torchrun --nnodes 2 --nproc 2 a.py", "--gres=gpu:2", "--gpus=4"),
        ("step-too-large", "#SBATCH -n 2\nsrun -l %s -n 100 ./a", "--cpu-bind none", "$HOME/sum"),
        ("step-too-large", "#SBATCH -n 2\nsrun %s sum -n 100 ./a", "--cpu-bind", "--overlap -E --preserve-env"),
        ("no-gpu", "srun --qos short -X %s a", "deviceQuery", "solve"),
        ("container-command", f"apptainer shell a.sif\n%s {RUN}", "", "apptainer exec a.sif"),
        ("container-without-gpu", f"#SBATCH --gres=gpu:%s:1\napptainer exec a.sif {RUN}", "a100", "mi210"),
        ("container-without-gpu", f"{GPU}%s\napptainer exec $FLAGS a.sif {RUN}", "FLAGS=-e", "source settings.sh"),
        ("never-ends", "%s\ntail -f a.log", RUN, "bash start.sh"),
        ("needs-root", f"%ssudo nvidia-smi -pm 1\n{RUN}", "set -e\n", ""),
        ("no-wait", "tensorboard --logdir runs &\n%s", "echo done", f"conda run -n a {RUN}"),
        ("never-ends", f"{GPU}nvidia-smi dmon %s", "", "-c 5"),
        ("never-ends", "tail -f a.log | grep %s ready", "", "-m1"),
        ("never-ends", "%s a.txt", "nano", "nano-train"),
        ("needs-root", "%sapt-get install -y git", "", "#SBATCH --container-image=a.sqsh\n"),
        ("spaced-assignment", "export http_proxy= %s", "a", "https_proxy="),
        ("spaced-assignment", f"rate = 1\n{RUN} %s", "rate", ""),
        ("memory-unit", "#SBATCH --mem=50\nsrun %s", RUN, "hostname"),
        ("time-unit", "#SBATCH --time=12:00 # %s", "hh:mm:ss", "12 minutes"),
        ("ignored-directive", "#sbatch --cpus-per-task=%s", "16", "1"),
        ("ignored-directive", "#%sBATCH --mem=8G", "SS", "xS"),
        ("ignored-directive", "ls\n#SBATCH --mail-type=END %s # a - b", "-c 2", "--mail-user=a@b.edu"),
        ("ignored-directive", "#SBATCH -t 5\nls\n%s#SBATCH -t 60\n%s", ("", RUN), (f"{RUN}\n", "")),
    ],
)
def test_only_the_faulty_script_is_held_back(code, script, faulty, sound):
    assert held_back(script % faulty) == [code]
    assert held_back(script % sound) == []


def test_a_partition_for_gpus_with_no_other_sign_gets_a_note_that_offers_one():
    [problem] = offline.check(f"{TOP}#SBATCH -p gpu\n{RUN}\n")
    assert (problem.code, problem.severity, problem.line) == ("no-gpu", "note", 2)
    assert offline.check(problem.fix.edit()) == []


@pytest.mark.parametrize("choice", [{"partition": "gpu"}, {"modules": ("cuda",)}, {"container": "a.sif"}])
def test_whoever_chose_no_gpu_in_the_form_is_not_held_back_by_weak_signs(choice):
    assert not any(each.holds_back for each in offline.check(render(Recipe("python train.py", **choice))))


def test_one_gpu_for_an_installation_gets_a_note():
    problems = offline.check(f"{TOP}{GPU}module load conda\nconda env create -f a.yml\n")
    assert [(problem.code, problem.severity) for problem in problems] == [("idle-gpus", "note")]


def test_the_programs_are_worked_out_once_and_do_not_keep_their_script_in_memory():
    draft = Draft(f"{TOP}{RUN}\n")
    assert work.programs(draft) is work.programs(draft)
    kept = weakref.ref(draft)
    del draft
    assert kept() is None
