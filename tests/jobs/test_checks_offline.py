import json
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobs.checks import offline
from schedulers.errors import Refused
from schedulers.slurm import script
from tests.support import DATA

TOP = "#!/bin/bash\n"
GPU = TOP + "#SBATCH --gres=gpu:1\n"
HOOK = 'eval "$(conda shell.bash hook)"\n'


@pytest.mark.parametrize(
    ("text", "code", "severity", "line", "mended"),
    [
        ("#SBATCH -c 2\nls\n", "no-shebang", "error", 1, TOP + "#SBATCH -c 2\nls\n"),
        ("\n #!/bin/sh\nls\n", "no-shebang", "error", 1, "#!/bin/sh\n\nls\n"),
        ("#/bin/bash\nls\n", "no-shebang", "error", 1, TOP + "ls\n"),
        ("#!bin/bash\nls\n", "bad-shebang", "warning", 1, TOP + "ls\n"),
        ("#!/bin/bash\r\nls\r\n", "crlf", "error", 1, TOP + "ls\n"),
        ("#!/bin/bash\rls\r", "cr", "warning", 1, TOP + "ls\n"),
        ("\ufeff" + TOP, "bom", "error", 1, TOP),
        (
            TOP + "#SBATCH –gres=gpu:1 —c 2 # a–b\n",
            "pasted-dash",
            "error",
            2,
            TOP + "#SBATCH --gres=gpu:1 -c 2 # a–b\n",
        ),
        (TOP + "#SBATCH -J “my job”\n", "pasted-quote", "error", 2, TOP + '#SBATCH -J "my job"\n'),
        (TOP + "#SBATCH -J “job”\n", "pasted-quote", "note", 2, TOP + '#SBATCH -J "job"\n'),
        (TOP + "#SBATCH\u00a0-c 2\n", "odd-space", "error", 2, TOP + "#SBATCH -c 2\n"),
        (TOP + "#SBATCH --time = 5\n", "spaces-around-equals", "error", 2, TOP + "#SBATCH --time=5\n"),
        (TOP + "#SBATCH -partition=a\n", "one-hyphen", "warning", 2, TOP + "#SBATCH --partition=a\n"),
        (TOP + "#SBATCH --cpus_per_taks=2\n", "unknown-option", "warning", 2, TOP + "#SBATCH --cpus-per-task=2\n"),
        (
            TOP + "#SBATCH -J partiton --partiton a\n",
            "unknown-option",
            "warning",
            2,
            TOP + "#SBATCH -J partiton --partition a\n",
        ),
        (TOP + "#SBATCH --share\n", "unknown-option", "warning", 2, TOP + "#SBATCH --oversubscribe\n"),
        *(
            (f"{TOP}#SBATCH {option}\n", "unknown-option", "note", 2, None)
            for option in (
                "--container-image=/images/fit.sqsh",
                "--container-mounts /sets:/sets -t 5",
                "--no-container-mount-home -t 5",
                "--cpus-per-node=4",
                "--cpu-bind=cores",
                "--ntasks-per-cpu=1",
                "--email=ALL",
            )
        ),
        (TOP + "#SBATCH --node=gen-1\n", "unknown-option", "error", 2, None),
        (TOP + "#SBATCH --gres:gpu:1\n", "unknown-option", "error", 2, None),
        (TOP + "#SBATCH --gpu=2\n", "unknown-option", "error", 2, TOP + "#SBATCH --gpus=2\n"),
        (TOP + "#SBATCH --mem=1.5G\n", "bad-value", "error", 2, TOP + "#SBATCH --mem=1536M\n"),
        (TOP + "#SBATCH --mem=16 GB\n", "bad-value", "error", 2, TOP + "#SBATCH --mem=16G\n"),
        (TOP + "#SBATCH -t 2h -c 1\n", "bad-value", "error", 2, TOP + "#SBATCH -t 02:00:00 -c 1\n"),
        (TOP + "#SBATCH --mem=16\n", "memory-unit", "warning", 2, TOP + "#SBATCH --mem=16G\n"),
        (TOP + "#SBATCH -J my job\n", "bad-directive", "error", 2, TOP + '#SBATCH -J "my job"\n'),
        (
            TOP + "#SBATCH --gpus-per-task=1\n",
            "missing-option",
            "error",
            2,
            TOP + "#SBATCH --gpus-per-task=1 --ntasks=1\n",
        ),
        (TOP + "#SBATCH -A your_account\n", "placeholder", "warning", 2, None),
        (TOP + "set -e\n#SBATCH -c 2\n", "ignored-directive", "warning", 3, TOP + "#SBATCH -c 2\nset -e\n"),
        (TOP + "  #SBATCH -c 2\n", "ignored-directive", "warning", 2, TOP + "#SBATCH -c 2\n"),
        (TOP + "#sbatch -c 2\n", "ignored-directive", "warning", 2, TOP + "#SBATCH -c 2\n"),
        (
            TOP + "#SBATCH -o $USER-${SLURM_JOB_ID}\n",
            "variable-in-directive",
            "note",
            2,
            TOP + "#SBATCH --output=%u-%j\n",
        ),
        (TOP + "conda activate x\n", "conda-hook", "warning", 2, TOP + HOOK + "conda activate x\n"),
        (TOP + "python a.py –epochs 3\n", "pasted-dash", "warning", 2, TOP + "python a.py --epochs 3\n"),
        (TOP + "echo “a”\n", "pasted-quote", "note", 2, TOP + 'echo "a"\n'),
        (TOP + "ls \\ \n  -l\n", "broken-continuation", "warning", 2, TOP + "ls \\\n  -l\n"),
        (TOP + "srun python a.py --device cuda\n", "no-gpu", "warning", 2, GPU + "srun python a.py --device cuda\n"),
        (
            TOP + "#SBATCH -G 1g.10gb:3\npython a.py\n",
            "mig-slices",
            "warning",
            2,
            TOP + "#SBATCH --gpus=1g.10gb:1\npython a.py\n",
        ),
        (TOP + "if true; then\n  ls\n", "shell-syntax", "warning", 3, None),
        (TOP + "cd /path/to/scratch\nrm -rf ./*\n", "placeholder", "warning", 2, None),
        ("#!python3\nx = 1\n", "bad-shebang", "warning", 1, "#!/usr/bin/env python3\nx = 1\n"),
        ("# /usr/bin/python3 is old\nls\n", "no-shebang", "error", 1, TOP + "# /usr/bin/python3 is old\nls\n"),
        (TOP + "echo “a” 'it’s – é' # “b”\n", "pasted-quote", "note", 2, TOP + "echo \"a\" 'it’s – é' # “b”\n"),
        (TOP + "a; conda activate x\n", "conda-hook", "warning", 2, f"{TOP}a; {HOOK[:-1]} && conda activate x\n"),
        (TOP + "#SBATCH -a 0-3 -o a.log\n", "shared-output", "note", 2, TOP + "#SBATCH -a 0-3 --output=a-%a.log\n"),
        (TOP + "#PBS -l walltime=1:00:00\n", "foreign-directive", "note", 2, None),
    ],
)
def test_a_fault_is_found_on_its_line_and_mended(text, code, severity, line, mended):
    [problem] = offline.check(text)
    assert (problem.code, problem.severity, problem.line) == (code, severity, line)
    assert (problem.fix and problem.fix.edit()) == mended
    assert mended is None or offline.check(mended) == []


@pytest.mark.parametrize(
    "text",
    [
        *(
            (DATA / "sbatch" / name).read_text()
            for name in sorted(path.name for path in DATA.glob("sbatch/0[1235-9]*"))
        ),
        (DATA / "sites/b-cuda.sh").read_text(),
        TOP + "##SBATCH --gres=gpu:1\n# sbatch -p cpu job.sh\n# Don’t use <tabs> – ever\nmodule load cuda\nnvcc a.cu\n",
        TOP
        + 'python a.py --pad "<pad>" --title "a – b “c”" <in.txt >out.txt 2>&1\nsort <a>b\n'.replace("<a>b", "<a >b"),
        TOP + "cat >next.sh <<EOF\n#SBATCH -c 2\n<html> conda activate x\nEOF\nsbatch --wait next.sh\n",
        TOP + "source ~/miniconda3/etc/profile.d/conda.sh\nconda activate x\n",
        TOP + "command -v nvidia-smi && echo yes\nnvidia-smi || true\necho 'run nvidia-smi --nv'\n",
        TOP + "#SBATCH --gres=gpu:1g.10gb:2\nfor i in 0 1; do CUDA_VISIBLE_DEVICES=$i python a.py & done; wait\n",
        TOP + "#SBATCH --gres=gpu:a100:2\n#SBATCH --constraint=(a|b)\npython a.py\n",
        TOP + "shopt -s extglob\nrm !(keep)\nfor ((i=0; i<n; i++)); do echo $((i>2)); done\n",
        TOP + '#SBATCH --comment="lr = 0.1 -time “x”"\nmodule load "cuda"\nsbatch --partition="GPU" a.sh\n\'\'\n',
        TOP + "command -v nvidia-smi && nvidia-smi\n./a.out <in.dat> out.dat\n[ -d here ] && echo $(ls here)\n",
        TOP + "#SBATCH --gres=gpu:1g.10gb:2\nsrun -n2 python a.py\n",
        "#!/usr/bin/env python3\n#SBATCH -c 2\nif a <b> c:\n    print('x')\n",
    ],
)
def test_a_good_script_gets_no_noise(text):
    assert offline.check(text) == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a", [(10, "placeholder", "error"), (13, "placeholder", "warning")]),
        ("b-torch", [(2, "placeholder", "note")]),
        ("c", [(1, "no-shebang", "error")]),
    ],
)
def test_the_sites_own_scripts(name, expected):
    found = offline.check((DATA / f"sites/{name}.sh").read_text())
    assert [(each.line, each.code, each.severity) for each in found] == expected


pieces = st.sampled_from(
    [*"-=\"'\\#<>–“$ \n\r\u00a0\0", "\n#SBATCH ", "--mem", "-t", "2h", "conda activate ", "--gres=gpu:"]
)


@given(st.sampled_from([TOP, ""]), st.lists(pieces | st.text(max_size=2), max_size=12))
def test_an_error_is_reported_exactly_where_the_parser_refuses(top, parts):
    text = top + "".join(parts)
    problems, refused = offline.check(text), True
    with suppress(Refused):
        refused = not script.parse(text)
    if "\n" in text and not text.endswith("\r"):
        assert any(each.severity == "error" for each in problems) == refused
    assert all(each.fix.edit() != text for each in problems if each.fix)


def run(*arguments, **options):
    return subprocess.run([sys.executable, "-m", "portal", "check", *arguments], capture_output=True, **options)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_the_command(encoding):
    done = run(
        "-", "--json", input=(TOP + "#SBATCH -J café -n2 --gres=gpu:a100:3 -t 1-0 -a 1-4\nls\n").encode(encoding)
    )
    answer = json.loads(done.stdout)
    assert answer["request"] == {
        **dict.fromkeys(("partition", "cpus_per_task", "mem_mib", "mem_per_cpu_mib")),
        "job_name": "café",
        "time_limit_minutes": 1440,
        "ntasks": 2,
        "gpus": 3,
        "gpu_type": "a100",
        "array": "1-4",
    }
    is_wide = encoding == "utf-16"
    assert (done.returncode, [each["code"] for each in answer["problems"]]) == (is_wide, ["encoding"] * is_wide)


def test_the_command_passes_a_plugins_option_and_reads_those_beside_it():
    done = run("-", "--json", input=f"{TOP}#SBATCH --container-image a.sqsh --container-writable -t 5\nls\n".encode())
    answer = json.loads(done.stdout)
    assert done.returncode == 0
    assert answer["request"]["time_limit_minutes"] == 5
    assert [problem["severity"] for problem in answer["problems"]] == ["note", "note"]


def test_the_command_names_a_file_that_is_missing_or_too_large(tmp_path):
    assert b"cannot be read" in run(tmp_path / "absent").stderr
    assert b"larger than 1 MB" in run("-", input=TOP.encode() + b"x" * 2**21).stdout
