"""Slips in directives and in the shell, each beside the sound habits that resemble it."""

import subprocess
from string import ascii_letters

import pytest

from jobs.checks import mending, offline, placeholders
from jobs.checks.problem import Draft
from schedulers.slurm import legs

TOP, RUN = "#!/bin/bash\n", "python a.py"
TO_SCRIPT, TRAP = "#SBATCH --signal=B:USR1@60\n", "trap 'touch stop' USR1\n"
HOOK = "source ~/conda/etc/profile.d/conda.sh\n"


@pytest.mark.parametrize(
    ("text", "code", "line", "change"),
    [
        (f"{RUN} 1 &\n{RUN} 2\n", "no-wait", 2, ("2\n", "2\nwait\n")),
        (f"for n in 1 2; do {RUN} $n & done\n", "no-wait", 2, ("done\n", "done\nwait\n")),
        (f"(\n  {RUN}\n) &\nsleep 5\n", "no-wait", 4, ("5\n", "5\nwait\n")),
        (f"./prepare &\nwait\n{RUN} &\n", "no-wait", 4, ("py &\n", "py &\nwait\n")),
        (f"set -x -e\nclear; {RUN}\n", "no-terminal", 3, ("clear; ", "")),
        (f"set -e\nclear\n{RUN}\n", "no-terminal", 3, ("clear\n", "")),
        (f'read -p "Rate? " rate\n{RUN} $rate\n', "no-terminal", 2, None),
        ("pip uninstall a\n", "no-terminal", 2, ("install", "install -y")),
        (f"srun -n 1 cd study\n{RUN}\n", "lost-setting", 2, None),
        (f"bash -c 'source activate a'\n{RUN}\n", "lost-setting", 2, None),
        ("source activate v/bin/activate\n", "wrong-interpreter", 2, ("source activate", "source")),
        ("cd '$HOME/a b'\n", "quoted-variable", 2, ("'", '"')),
        ("cd \\$HOME/a\n", "quoted-variable", 2, ("\\$HOME/a", '"$HOME/a"')),
        (f"!{RUN}\n", "foreign-notation", 2, ("!", "")),
        (f"$ {RUN}\n", "foreign-notation", 2, ("$ ", "")),
        ("$n=2\n", "foreign-notation", 2, ("$", "")),
        (f"for n in 8, 16; do {RUN} $n; done\n", "literal-value", 2, (",", "")),
        ("apptainer exec a.sif export A=1\n", "container-command", 2, None),
        (f"srun conda activate a\n{RUN}\n", "lost-setting", 2, None),
        ("conda activate v/bin/activate\n", "wrong-interpreter", 2, ("conda activate", "source")),
        ('if [ "$USER" = "a"]; then\n  ls\nfi\n', "foreign-notation", 2, ('"]', '" ]')),
        ("pip install numpy<2\n", "foreign-notation", 2, ("numpy<2", '"numpy<2"')),
        (f"set -e\nTrain the model\n{RUN}\n", "stray-text", 3, ("Train", "# Train")),
        (f"set -e\n{RUN}\nEOF\n", "stray-text", 4, ("EOF", "# EOF")),
        (f"{RUN} \\\n  a=1\n  b=2\n", "broken-continuation", 3, ("a=1", "a=1 \\")),
        (
            f"{RUN} \\\n  -v \\\n  # -q\n  >a.log\n",
            "broken-continuation",
            4,
            (f"{RUN} \\\n  -v \\\n  # -q\n", f"  # -q\n{RUN} \\\n  -v \\\n"),
        ),
        (f"{RUN}\n  --n=8\n", "broken-continuation", 2, ("py\n", "py \\\n")),
        ("./a.py --n 8 \\\necho done\n", "broken-continuation", 2, (" \\", "")),
        (f"python {RUN}\n", "misspelt-command", 2, ("python python", "python")),
        (f"module load module load a\n{RUN}\n", "misspelt-command", 2, ("module load module", "module")),
        (f"cd cd study\n{RUN}\n", "misspelt-command", 2, ("cd cd", "cd")),
        (f"module torch/2.4\n{RUN}\n", "misspelt-command", 2, ("module", "module load")),
        (f"{RUN} &\nexit 0\n", "no-wait", 2, ("exit", "wait\nexit")),
        ("#SBATCH -p long*\n", "bad-value", 2, ("*", "")),
        ("#SBATCH -p=long\n", "equals-after-letter", 2, ("=", " ")),
        ("#SBATCH --output=logs/\n", "output-is-folder", 2, ("/", "/%j.out")),
        ("#SBATCH --num-nodes=1\n", "unknown-option", 2, ("num-", "")),
        ("#SBATCH --ncpus-per-task=2\n", "unknown-option", 2, ("ncpus", "cpus")),
        (f"#SBATCH --mem=4M\n{RUN}\n", "memory-unit", 2, ("4M", "4G")),
        (
            f"#SBATCH --gres=gpu:1\n#SBATCH --gres=tmp:9\n{RUN} --cuda\n",
            "overruled-option",
            3,
            ("\n#SBATCH --gres=", ","),
        ),
    ],
)
def test_a_slip_holds_the_job_back_and_is_mended(text, code, line, change):
    [problem] = offline.check(TOP + text)
    assert (problem.code, problem.severity, problem.line) == (code, "warning", line)
    mended = change and TOP + text.replace(*change)
    assert (problem.fix and problem.fix.edit()) == mended
    assert mended is None or offline.check(mended) == []


@pytest.mark.parametrize(
    "text",
    [
        f"#SBATCH --signal=USR1@60\n{TRAP}srun {RUN}\n",
        f"{TO_SCRIPT}{RUN}\n",
        f"{TO_SCRIPT}{TRAP}{RUN}\n",
        f"ssh gpu-2\n{RUN}\n",
        f"pip uninstall a\n{RUN}\n",
        f"{HOOK}source activate a\n",
        f"#SBATCH --gres=tmp:9\n#SBATCH --gres=gpu:1\n{RUN}\n",
        f"Train the model\n{RUN}\n",
        "pip install numpy>=2\n",
        "#SBATCH -o=a.log\n",
        "v/bin/activate\nv/bin/python a.py\n",
    ],
)
def test_a_slip_that_the_job_survives_is_a_note(text):
    assert [problem.severity for problem in offline.check(TOP + text)] == ["note"]


@pytest.mark.parametrize(
    "text",
    [
        f"{TO_SCRIPT}{TRAP}{RUN} &\nwait\n",
        f"{TO_SCRIPT}exec {RUN}\n",
        f"{TO_SCRIPT}source traps.sh\n{RUN}\n",
        f"{TO_SCRIPT}{TRAP}for n in 1 2; do {RUN} $n; done\n",
        TO_SCRIPT + legs.wrap(f"{RUN}\n", legs.Legs(600)),
        f"#SBATCH --signal=USR1@60\nsrun {RUN}\n",
        f"{RUN} --serve &\n{RUN} --ask\n",
        f"python b.py & {RUN}\n",
        f"{RUN} &\nwhile [ ! -f done ]; do sleep 5; done\n",
        f"trap wait EXIT\n{RUN} &\n",
        f"for n in 1 \\\n  2; do\n  m=$n\n  {RUN} $m\ndone\n",
        f"name=a\nsettings=(\n  $name=3\n)\n{RUN} ${{settings[@]}}\n",
        f'read -p "Go on? " answer\n{RUN}\n',
        f'read -p "Rate? " rate\n[ -z "$rate" ] && rate=1\n{RUN} $rate\n',
        f"{RUN} $((5 & 3))\n",
        f"clear\n{RUN}\nset -e\n",
        f"set -e\nset +e\nclear\n{RUN}\n",
        f"read -r rate <rate.txt\n{RUN} $rate\n",
        "yes | pip uninstall a\npip uninstall a --yes\n",
        "ssh gpu-2 <<END\nls\nEND\nssh gpu-2 ls\n",
        f"srun bash -c 'cd study && {RUN}'\n",
        f"module load anaconda\n{HOOK}source activate a\n",
        f'n=(8, 16)\n{RUN} "sizes=[${{n[*]}}]"\n',
        "! grep -q a b\nif [ -f a ]; then ls; fi\n",
        "pip install 'numpy<2' a==1 2>a.log\n",
        "cat >a.def <<EOF\n%pip install a\nTrain the model\nEOF\n",
        f"{RUN} \\\n  a=1\nb=2\nls $b\n",
        'ls\n"$HOME/v/bin/python" -u a.py\n',
        f"case $HOSTNAME in\n  -a) {RUN};;\nesac\n",
        f"<<OFF\n#SBATCH -c 2\nconda activate a\n{RUN}\n  --n 8\nOFF\n{RUN}\n",
        "cd a && \\\n  ls &&\n  n=2\n",
        "#SBATCH --comment='-p=long'\n",
        f"#SBATCH --gres=gpu:2\n#SBATCH --gres=gpu:1\n{RUN}\n",
    ],
)
def test_a_sound_habit_gets_no_remark(text):
    assert offline.check(TOP + text) == []


@pytest.mark.parametrize(
    ("code", "text", "faulty", "sound"),
    [
        ("broken-continuation", f"{RUN}\n%s\npython b.py\n  --n 8\n", "false && exit", "exit 0"),
        ("shell-syntax", f"{RUN}\n%s\nIt's (not) done\n", "", "exit"),
        ("conda-hook", f"enter() {{\n  conda activate a\n}}\n%s\n{RUN}\n", "enter", ""),
        ("conda-hook", f"go() {{\n  conda activate a\n  {RUN}\n}}\n%s\ngo\n", "", "module load anaconda"),
        ("conda-hook", f"{RUN}\nconda activate a\n%s\n", RUN, "echo done"),
        ("conda-hook", "conda activate a\n%s\n", RUN, "uv run a.py"),
        ("conda-hook", f"conda activate a\nexport PATH=%s/bin:$PATH\n{RUN}\n", "~/conda", "~/conda/envs/a"),
        ("conda-hook", f"conda activate a\n{HOOK}%s\n{RUN}\n", "", "conda activate a"),
        ("conda-hook", f"source /etc/profile%s\nconda activate a\n{RUN}\n", ".d/modules.sh", ""),
        ("wrong-interpreter", f"v/bin/activate\n%s\n{RUN}\n", "", "source v/bin/activate"),
        ("lost-setting", f"srun cd study\n%s\n{RUN}\n", "", "cd study"),
        ("pasted-quote", f"%s “a b”\n{RUN}\n", RUN, "set -e\necho"),
        ("odd-space", f"%s\n\u00a0\n{RUN}\n", "set -e", "ls"),
        ("foreign-notation", f"!%s\n{RUN}\n", "python b.py", "nvidia-smi"),
        ("quoted-home", f'cd "~/a" || %s\n{RUN}\n', "exit", "cd ~/a"),
        ("no-terminal", f"%s\nclear\n{RUN}\n", "set -euo pipefail", "cat >a.sh <<END\nset -e\nEND"),
        ("no-terminal", f"read name\n%s $name\n{RUN}\n", RUN, "echo"),
        ("no-terminal", f'{{ ls; }}\n%s\nread -p "Rate? " rate\n{RUN} $rate\n', "", "exec <answers"),
        ("spaced-assignment", f"START = $(date)\n%s\n{RUN}\n", "export START", "echo $START"),
        ("broken-continuation", f"{RUN} \\\n  -v\n  %s\n", "n=1", "status=$?"),
        ("broken-continuation", f"{RUN} %s \\\n  --n 8\n", "# why", "`# why`"),
        ("broken-continuation", f"{RUN}%s\n  --n 8\n", "", "\n# python old.py \\"),
        ("broken-continuation", f"{RUN} --then \\\n%spython b.py\n", "", "  "),
        ("empty-step", f"srun %s\n{RUN}\n", "--mpi=pmix", "--mpi=list"),
        ("no-wait", f"{RUN}\n%s &\n", "python b.py", "sleep 100"),
        ("no-wait", f"%s\n{RUN} >rows &\nsort rows\n", "", "mkfifo rows"),
        ("interactive", "%s\nsrun --pty bash\n", "", RUN),
        ("python-as-command", f"%s\nimport os\n{RUN}\n", "set -e", ""),
        ("windows-path", f"n=a\n{RUN} %s\n", "$n\\b.csv", "$n\\_b.csv 'b\\.csv' 'A:\\n'"),
        ("memory-unit", "#SBATCH --mem=64\n%s\n", RUN, "./hello"),
        ("memory-unit", f"#SBATCH --mem-per-cpu=64 -c %s\n{RUN}\n", "2", "32"),
        ("time-unit", f"#SBATCH -t 12:00 -p %s\n{RUN}\n", "long", "debug"),
        ("time-unit", f"#SBATCH -t 12:00 -p gpu-%s\n{RUN}\n", "latest", "test"),
        ("shell-syntax", f"old() {{\n  %s\n}}\n{RUN}\n", "# ls", "ls"),
        ("no-wait", f"{RUN} &\n%s\nexit 0\nwait\n", "", "wait"),
        ("idle-gpus", f"#SBATCH -G 1\n{RUN} %s\nexit\n{RUN}\n", "--device cpu", ""),
        ("no-gpu", f"{RUN}\n%s\npython - <<END\nmodel.cuda()\nEND\n", "", "exit"),
        ("no-terminal", f"set %s\nclear\n{RUN}\n", "-x -o errexit", "-- -epochs 3"),
        ("no-gpu", f"%s\nnvidia-smi\n{RUN}\n", "ls; set -e", "cat <<END\nset -e\nEND"),
        ("one-hyphen", f"#SBATCH -output=%sa.log\n{RUN}\n", "logs/", ""),
        ("ignored-directive", f"ls\n#SBATCH %s\n{RUN}\n", "-n 2", "-n 1 -N 1 --export=ALL --requeue"),
        ("ignored-directive", f"#SBATCH -t 5\nls\n#SBATCH %s\n{RUN}\n", "-t 9", "--time=5 # again"),
        ("ignored-directive", f"%s\n{RUN}\n#SBATCH -p long\n", "", "#SBATCH -t 5"),
        ("ignored-directive", f"%s\n#sbatch --mem=9G\n{RUN}\n", "", "#SBATCH --mem=8G"),
        ("ignored-directive", f"#sbatch --array=1-3%s\n{RUN}\n", "", " job"),
    ],
)
def test_a_slip_holds_the_job_back_only_where_it_does_harm(code, text, faulty, sound):
    def held(part):
        return [problem.code for problem in offline.check(TOP + text % part) if problem.holds_back]

    assert held(faulty) == [code]
    assert held(sound) == []


@pytest.mark.parametrize(
    "between",
    [
        "",
        "exit",
        "trap fit EXIT\nexit",
        "export -f fit\necho 1 | xargs bash -c fit",
        'bash -c "$(declare -f); fit"',
        "${1:-fit}",
        "end=it\nf$end",
        'end=it\neval "f$end"',
        'end=it\ntrap "f$end" EXIT',
        "source ./steps.sh",
        "(exit)\nfit",
        "exit &\nfit",
        "exit | cat\nfit",
        "n=$(\nexit\n)\nfit",
        "bash <<END\nexit\nEND\nfit",
        "<<END\nexit\nEND\nfit",
        "echo '\nexit\n'\nfit",
        "echo \\\nexit\nfit",
        "false &&\nexit\nfit",
        "if false; then\nexit\nfi\nfit",
        "stop() {\nexit\n}\nfit",
    ],
)
def test_a_slip_holds_the_job_back_exactly_if_bash_comes_to_it(between, tmp_path):
    (tmp_path / "steps.sh").write_text("fit\n")
    text = f"{TOP}fit() {{\n  exprot n=1\n}}\n{between}\nimprot\n"
    told = subprocess.run(["bash", "-c", text], cwd=tmp_path, capture_output=True, text=True).stderr
    shell = Draft(text).shell
    assert shell.is_dead(text.count("\n")) == ("improt" not in told)
    [slip] = [problem for problem in offline.check(text) if problem.code == "misspelt-command"]
    assert slip.holds_back == ("exprot" in told)


def test_what_stands_below_an_exit_is_still_mended_filled_in_and_searched_for_tokens():
    text = f"{TOP}{RUN}\nexit\npython {RUN} –size 8\ncd /path/to/sets\nexport HF_TOKEN=hf_{ascii_letters[9:43]}\n"
    problems = offline.check(text)
    assert {problem.line for problem in problems} == {4, 5, 6}
    [question] = [question for problem in problems for question in problem.questions]
    filled = placeholders.fill(text, [question], {question.key: "my sets"})
    assert f"exit\n{RUN} --size 8\ncd 'my sets'\n" in mending.mend(filled, offline.check).script


def test_source_in_front_of_conda_is_removed_and_the_hook_is_added():
    mended = mending.mend(f"{TOP}source conda activate a\n{RUN}\n", offline.check).script
    assert mended == f'{TOP}eval "$(conda shell.bash hook)"\nconda activate a\n{RUN}\n'


@pytest.mark.parametrize(("file", "severity"), [("a.sh", "warning"), ("./a.sh", "note")])
def test_source_under_sh(file, severity):
    [problem] = offline.check(f"#!/bin/sh\nsource {file}\n")
    assert (problem.code, problem.severity, problem.fix.edit()) == ("needs-bash", severity, f"{TOP}source {file}\n")


def test_a_signal_is_sent_to_the_script_that_has_the_trap():
    text = f"{TOP}#SBATCH --signal=USR1@60\n{TRAP}{RUN} &\nwait\n"
    [problem] = offline.check(text)
    assert (problem.code, problem.fix.edit()) == ("lost-signal", text.replace("=USR1", "=B:USR1"))


def test_a_plugin_may_fill_in_a_variable():
    assert not any(each.holds_back for each in offline.check(f"{TOP}#SBATCH --container-mounts=/home/$USER:/a\n"))


def test_fix_all_does_not_run_what_a_guide_shows_after_a_prompt():
    assert mending.mend(f"{TOP}!{RUN}\n$ sbatch a.sh\n", offline.check).script == f"{TOP}{RUN}\n$ sbatch a.sh\n"
