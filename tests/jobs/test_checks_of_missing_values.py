"""The dry run's verdicts are compared with what bash does when it is given no arguments and no variables."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobs.checks import offline, sums
from schedulers.slurm import render

TOP, STRICT, RUN = "#!/bin/bash\n", "set -u\n", "python a.py"
# This stands for a program that needs each of its options to have a value.
PROGRAM = """#!/bin/bash
shift
while [ $# -gt 0 ]; do [[ $1 == --* && -n $2 && $2 != --* ]] || exit 1; shift 2; done
echo worked
"""
FAILS = [
    f": ${{N:?give it, as in N=1}}\n{RUN}",
    f'echo "$# were given"\nn=$1\n{RUN} --n $n',
    f'{STRICT}if [ -n "$N" ]; then echo; fi\n{RUN}',
    f'for name in N M; do [ -z "${{!name:-}}" ] && exit 1; done\n{RUN}',
    f'need() {{ [[ -n "${{!1:-}}" ]] || {{ echo no; exit 2; }}; }}\nneed N\n{RUN}',
    f'main() {{\n  {RUN} --n $1\n}}\nmain "$@"',
    f'n=""\nwhile [[ $# -gt 0 ]]; do n=$1; shift; done\nif [[ -z $n ]]; then exit 1; fi\n{RUN}',
    f'case "${{1:-}}" in\n  a) {RUN};;\n  *) exit 2;;\nesac',
    f'if [ "$1" = a ]; then\n  {RUN}\nelif [ "$1" = b ]; then\n  {RUN}\nfi',
    f'for n in "$@"; do {RUN} --n $n; done',
    f"(( $# )) || exit 2\n{RUN}",
    f"[[ -v N ]] || exit 2\n{RUN}",
    f'if [ -z "$N" -o -z "$M" ]; then exit 2; fi\n{RUN}',
    f'words=({RUN} --n "$N")\n"${{words[@]}}"',
    f'work="{RUN} --n $N"\neval $work',
    f"n=$(echo $SLURM_GPUS_PER_NODE)\n{RUN} --n $n",
    f'source /dev/null\nn=${{1:-}}\n[ -n "$n" ] || exit 1\n{RUN}',
    f'n="${{N:?give it; as in N=1}}"\n{RUN}',
    f'N="${{N:?}}"\n{RUN} \\\n --n $N \\\n',
    f'if [ "$1" -eq 1 ]; then {RUN}; fi',
    f"if [[ $N -lt 1 ]]; then exit 1; fi\n{RUN}",
    f"{RUN} --run_name $1",
    f"{RUN} --from $MODEL_NAME_OR_PATH",
    f"{RUN} --n 1 --m $1",
    f'{RUN} --config "$@"',
    f"{RUN} --in $DATA_DIR",
    f"work_dir=a\n{RUN} --in $WORKDIR",
    f"{RUN} --n $SLURM_ARRAY_TASKID",
    f'{STRICT}[ -z "$HF_TOKEN" ] && echo none\n{RUN}',
    f': "${{CONDA_SETUP:?}}"\n{RUN}',
    f'source /dev/null\nN="${{N:?export it first}}"\n{RUN}',
    f'sizes=(\n # 8\n)\nfor n in "${{sizes[@]}}"; do {RUN} --n $n; done',
    f'declare -A sizes\nfor n in "${{!sizes[@]}}"; do {RUN} --n $n; done',
    f'if [ "$1" = a ]; then {RUN}; fi\nmv logs old',
    f"{STRICT}export LD_LIBRARY_PATH=lib:$LD_LIBRARY_PATH\n{RUN}",
    f"set -eo pipefail\nn=${{1:-3}}\nshift\n{RUN} --n $n",
    f"if [ ! -f done/$1 ]; then {RUN} --n $1; fi",
    f"fit=true\nif $fit; then {RUN} --n $1; fi",
    f"[ ${{#1}} -gt 0 ] || exit 1\n{RUN}",
    f'[ -z "$1" ] && echo "Give a size." && exit 1\n{RUN}',
    f"set -o errexit -o nounset\necho $N\n{RUN}",
    f'n=""\nwhile [[ $# > 0 ]]; do n=$1; shift; done\n[ -z "$n" ] && exit 1\n{RUN}',
    f': "${{HF_TOKEN:?Set it in ~/.bashrc}}"\n{RUN}',
]
WORKS = [
    f"if [[ $# > 0 ]]; then {RUN} --n $1; else {RUN}; fi",
    f'places=(. "$(dirname "$0")")\nfor each in "${{places[@]}}"; do [ -d "$each" ] && break; done\n{RUN}',
    f'true && "$@"\n{RUN}',
    f"n=${{1:-3}}\nshift\n{RUN} --n $n",
    f"set -e\nn=${{1:-3}}\nshift || true\n{RUN} --n $n",
    f"set -e -- 1\n{RUN} --n $1",
    f"resume=false\nif $resume; then {RUN} --from $last; else {RUN}; fi",
    f"if [ ${{#1}} -gt 0 ]; then {RUN} --n $1; else {RUN}; fi",
    f": $((n = 3))\n{RUN} --n $n",
    f": <<END\n{RUN} --n $1\nEND\n{RUN}",
    f"cat >b.sh <<END\n# It takes $1.\n#SBATCH -J try$1\nEND\n{RUN}",
    f"ls $sets\ndf -h $sets\nsleep $1\n{RUN}",
    f"{RUN} --n 1 $amp",
    f"{RUN} --n 1 $1 --m 2",
    f"{STRICT}echo $SHLVL $MACHTYPE\n{RUN}",
    f"echo n=1 >activate_study.sh\nsource ./activate_study.sh\n{RUN} --n $n",
    f"{RUN}\nexit\n{RUN} --in /path/to/sets\nrate = 1",
    f"mode=fit\nif [ $mode = score ]; then\n  {RUN} --in /path/to/sets\nelse\n  {RUN}\nfi",
    f"weights=/path/to/weights\n{RUN}",
    f"export LD_LIBRARY_PATH=lib:$LD_LIBRARY_PATH\n{RUN}",
    f"{STRICT}export LD_LIBRARY_PATH=lib:${{LD_LIBRARY_PATH:-}}\n{RUN}",
    f'fast=no\nif [ $fast = yes ]; then mode="--n 1"; fi\n{RUN} $mode',
    f'for n in 1 2; do given="$given --n $n"; done\n{RUN} $given',
    f'{STRICT}{RUN} "${{more[@]}}"',
    f'if [ "$DEBUG" -eq 1 ]; then set -x; fi\n{RUN}',
    f"if [[ $SLURM_NTASKS -gt 1 ]]; then srun -n $SLURM_NTASKS {RUN}; else {RUN}; fi",
    f"n=1\nif [[ $1 =~ ^[0-9]+$ ]]; then {RUN} --n $1; else {RUN}; fi",
    f"{RUN} --n 1 $1",
    f"more=$1\n{RUN} --n 1 $more $2 $3",
    f"debug=$1\n{RUN} $debug --n 1",
    f"# Usage: sbatch job.sh [setting]\n{RUN} $1",
    f"{RUN} $USE_AMP --n 1 $verbose",
    f'[ -n "$HF_TOKEN" ] && echo given\nexport HF_TOKEN=$HF_TOKEN\n{RUN}',
    f'echo N=1 >a.sh\nsource ./a.sh\n: "${{N:?export it in a.sh}}"\n{RUN}',
    f'sizes=()\n[ -d . ] && sizes+=(8)\nfor n in "${{sizes[@]}}"; do {RUN} --n $n; done',
    f'declare -A sizes\nsizes[8]=a\nfor n in "${{!sizes[@]}}"; do {RUN} --n $n; done',
    f"$profiler {RUN}",
    f"for each in 1 2; do n=$(($n + 1)); {RUN} --n $n; done",
    f"{RUN} --in /tmp/${{SLURM_JOB_ID}}_$SLURM_ARRAY_TASK_ID",
    f'for each in "$SLURM_SUBMIT_DIR" "$(dirname "$0")"; do [ -d "$each" ] && break; done\n{RUN}',
    f"{RUN} --n 1 $DEBUG",
    f"{RUN} $COMMON_PARAMS",
    f"more=$1 # This is optional.\n{RUN} $more",
    f"mkdir -p runs/$1\n{RUN} --out runs/$1 --run_name ${{1}}_a",
    f"export MASTER_PORT=$((29500 + SLURM_ARRAY_TASK_ID))\n{RUN} --output_dir runs/$SLURM_ARRAY_TASK_ID",
    f"cat <<END\nTask $SLURM_ARRAY_TASK_ID of $1\nEND\n{RUN} | tee -a $LOG",
    f'tell_by_mail started "$1"\n{RUN}\nrm -f $lock',
    f'source "$(dirname "$0")/profile" || true\n{RUN}',
    f"a=1 b=2\nout=runs/$a-$b-lr$a\n{RUN} --out $out",
    f'if [ -z "$SLURM_JOB_ID" ]; then exit 1; fi\n{RUN}',
    f"{STRICT}[[ $# -gt 0 && $1 == a ]] && shift\n{RUN}",
    f'{STRICT}more=()\n[ -n "${{N:-}}" ] && more+=(--n "$N")\n{RUN} "${{more[@]}}" ${{M:+--m "$M"}}',
    f'{STRICT}: "${{N:=3}}"\n{RUN} --n $N',
    f"if [ $# -ge 1 ]; then n=$1; else n=3; fi\n{RUN} --n $n",
    f'if [ $# -eq 0 ]; then set -- 1 2; fi\nfor n in "$@"; do {RUN} --n $n; done',
    f"{STRICT}choose() {{ n=1; }}\nchoose\n{RUN} --n $n",
    f"{STRICT}for i in 1 2; do\n  if [ $i -gt 1 ]; then {RUN} --n $last; fi\n  last=$i\ndone",
    f"{STRICT}for (( n = 1; n < 3; n++ )); do {RUN} --n $n; done",
    f"{STRICT}n=1 \\\n  m=2\n{RUN} --n $n --m $m",
    f'n=""\nfor each in 1 2; do if [ -d . ]; then n=$each; break; fi; done\n[ -z "$n" ] && exit 1\n{RUN}',
    f"{STRICT}export $(echo N=1)\n{RUN} --n ${{N:?}}",
    f'{RUN}\n[ -z "$NEXT" ] && exit 0\nsbatch $NEXT',
    f'if [ "$1" = -h ]; then exit 1; fi\n{RUN}',
    f'cd "$SLURM_SUBMIT_DIR" || cd "$(dirname "$0")"\n{RUN}',
    f'here=$(dirname "$0")\n[ -f "$here/a.py" ] || here=$SLURM_SUBMIT_DIR\ncd "$here"\n{RUN}',
]


@pytest.mark.parametrize("text", FAILS + WORKS)
def test_a_script_is_held_back_exactly_if_bash_gets_no_work_done(text, tmp_path):
    (tmp_path / "python").write_text(PROGRAM)
    (tmp_path / "python").chmod(0o755)
    given = {"PATH": f"{tmp_path}:/usr/bin:/bin", "SLURM_JOB_ID": "7", "SLURM_SUBMIT_DIR": str(tmp_path)}
    done = subprocess.run(["bash", "-c", text], env=given, cwd=tmp_path, capture_output=True, text=True, input="")
    assert ("worked" in done.stdout) == (text in WORKS)
    held = {problem.code for problem in offline.check(f"{TOP}{text}\n") if problem.holds_back}
    assert held <= {"script-argument", "unset-variable"}
    assert bool(held) == (text in FAILS)


def held_back(text):
    return [problem.code for problem in offline.check(f"{TOP}{text}\n") if problem.holds_back]


@pytest.mark.parametrize(
    "start",
    [
        'apptainer exec a.sif bash "$@"',
        'python "src/$@"',
        'conda run -n a python "$@"',
        'srun -n 1 "$@"',
        'ARGS="$@"\nsrun $ARGS',
        "python $@ --n 1",
        "srun $@ --n 1",
    ],
)
def test_arguments_that_name_the_program_are_needed(start):
    assert held_back(start) == ["script-argument"]


@pytest.mark.parametrize(
    "text",
    [
        'apptainer run a.sif "$@"',
        'python -m study "$@"',
        "make -j $SLURM_CPUS_PER_TASK",
        f"cd $ARCHIVE\n{RUN}",
        "module load picard\njava -jar $PICARD",
        "module load OpenSolve/2\nsource $SOLVE_SETUP\n./run",
        f"{RUN}\nmv a.log $LOG_DIR/",
        f'{RUN} --tag "$TAG" --resume=$FROM',
        f"{RUN}\nseff ${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID",
        f"sed -i s/CHANGE_ME/1/ a.yml\n{RUN} tags=[name] sets[dir]/a",
        f'[ "$HOME" = /path/to/home ] && die "Give one, such as /path/to/home"\n{RUN}',
        f'note="It reads path/to/a" # or /path/to/b\n{RUN} --end "<pad>"',
        f"EMAIL=your_email@example.edu\nexport WANDB_PROJECT='your-project'\n{RUN}",
        "./solve <input 2>errors",
        f'source ~/.bashrc\n: "${{HF_TOKEN:?}}"\ncd $PROJECT_DIR\n{RUN}',
        f"{RUN} model=a $1",
        "source activate your_env\napptainer run a.sif",
        "srun $binding ./solve",
        'module load pytorch\n: "${PYTORCH_IMAGE:?}"\n./solve',
        "#SBATCH --constraint=[rack1]",
        "#SBATCH --output=logs/<name>.txt",
    ],
)
def test_what_only_resembles_a_missing_value_holds_nothing_back(text):
    assert held_back(text) == []


@pytest.mark.parametrize(
    "text",
    [
        "#SBATCH --account=[account]",
        "#SBATCH --partition=PLACEHOLDER",
        "#SBATCH --account=projectname",
        "./solve --in=Your Folder",
        "set -e\nsource activate your_env\napptainer run a.sif",
        f"source activate your_env\napptainer run a.sif\n{RUN}",
        "cd [path-to-study]/code",
        f"{RUN} --from '[sets-dir]/a'",
        'sets=(\n  "path/to/a"\n)',
        "SETS_PATH=${SETS_PATH:-/path/to/sets}",
        'apptainer exec "/path/to/a.sif" true',
        'bash -c "cd /path/to/study; make"',
        'sets="<sets_dir>"',
        f"export SETS=/path/to/sets\n{RUN}",
        f"set -a\nSETS=/path/to/sets\n{RUN}",
        f"[ -f done ] && exit\n{RUN} --in /path/to/sets",
    ],
)
def test_a_placeholder_is_found_in_each_form_and_place(text):
    assert held_back(text) == ["placeholder"]


@pytest.mark.parametrize(
    "text",
    [f"{RUN} $1", f'{RUN} --n 1 "$1"', f"data=$1\n{RUN} --n 1 $data", f"# sbatch job.sh <data> [seed]\n{RUN} $1 $2"],
)
def test_an_argument_that_is_more_than_a_further_setting_is_needed(text):
    assert held_back(text) == ["script-argument"]


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("here=pwd\nprintf %s $here/a", "//a"),
        ("n=(8, '1, 6',\n 32)\nprintf %s ${n[0]} \"${n[1]}\"", "81, 6"),
        ("for n in [8, 16]; do printf %s $n; done", "816"),
        ("last=3\nfor n in {1..$last}; do printf %s $n; done", "123"),
        ("RATE=2\nprintf %s --rate RATE", "--rate2"),
        ("my_rate=2\nprintf %s --rate={my_rate}", "--rate=2"),
        ("there=/usr\ncd \\$there\nprintf %s $PWD", "/usr"),
        ("data_dir=/usr\ncd $DATA_DIR/bin\nprintf %s $PWD", "/usr/bin"),
        ("cd $SLURM_SUBMITDIR\nprintf %s $PWD", "/usr"),
    ],
)
def test_a_value_that_bash_reads_otherwise_is_mended(text, printed):
    def run(script):
        given = {"PATH": "/usr/bin:/bin", "SLURM_SUBMIT_DIR": "/usr"}
        return subprocess.run(["bash", "-c", script], env=given, cwd="/", capture_output=True, text=True).stdout

    [problem] = offline.check(f"{TOP}{text}\n")
    assert problem.holds_back
    assert run(problem.fix.edit()) == printed != run(text)
    assert offline.check(problem.fix.edit()) == []


@pytest.mark.parametrize(
    "text",
    [
        "show=pwd\nsrun $show",
        f'n=(8, 16)\n{RUN} --sizes "[${{n[*]}}]"',
        f"for n in 8,16 32,64; do {RUN} --sizes $n; done",
        f"model=a\n{RUN} --kind model",
        f"RATE=2\n{RUN} --vary RATE --from $RATE",
        'bash -c "cd \\$HOME; make"',
    ],
)
def test_text_that_is_meant_as_text_gets_no_remark(text):
    assert offline.check(f"{TOP}{text}\n") == []


def test_a_token_that_the_script_insists_on_can_be_read_from_a_secret():
    [problem] = offline.check(f'{TOP}#SBATCH -t 5\nexport HF_TOKEN="${{HF_TOKEN:?}}"\n{RUN}\n')
    assert problem.holds_back
    mended = problem.fix.edit()
    assert mended.startswith(f"{TOP}#SBATCH -t 5\n")
    assert render.secrets_in(mended) == ("HF_TOKEN",)
    assert offline.check(mended) == []


ID = "$SLURM_ARRAY_TASK_ID"


@pytest.mark.parametrize(
    "text",
    [
        f"{RUN} --n ${{n[{ID}]}}",
        f"{RUN} --n ${{n[{ID}-1]}}",
        f"{RUN} --n ${{n[{ID}-2]}}",
        f"i=$(({ID} / 2))\nDATASET=${{n[i]}}\n{RUN} --n $DATASET",
        f"{RUN} --n ${{n[$((SLURM_ARRAY_TASK_ID % ${{#n[@]}}))]}}",
        f"{RUN} --n ${{n[{ID}]:-1}}",
        f"n+=(1 2)\n{RUN} --n ${{n[{ID}]}}",
        f"i={ID}\nlet i%=2\n{RUN} --n ${{n[$i]}}",
        f"echo ${{n[{ID}]}}\n{RUN}",
        f"{STRICT}echo ${{n[{ID}]}}\n{RUN}",
        f"echo ${{#n[@]}}\n{RUN} --n ${{n[{ID}]}}",
        f"if [ {ID} -lt ${{#n[@]}} ]; then {RUN} --n ${{n[{ID}]}}; else {RUN}; fi",
        f'm=${{n[{ID}]}}\n[ -z "$m" ] && echo worked && exit\n{RUN} --n $m',
    ],
)
def test_an_array_is_held_back_exactly_if_its_last_task_gets_no_work_done(text, tmp_path):
    (tmp_path / "python").write_text(PROGRAM)
    (tmp_path / "python").chmod(0o755)
    text = f"#SBATCH -a 2-4\nn=(8 '1,6' # These are small.\n 32)\n{text}"
    given = {"PATH": f"{tmp_path}:/usr/bin:/bin", "SLURM_ARRAY_TASK_ID": "4"}
    done = subprocess.run(["bash", "-c", text], env=given, capture_output=True, text=True)
    assert held_back(text) == ([] if "worked" in done.stdout else ["array-past-list"])


@settings(max_examples=40)
@given(st.lists(st.sampled_from(["7", "2", "0", "-", "+", "*", "/", "%", "(", ")", "(2-7)"]), max_size=5))
def test_a_sum_comes_to_what_bash_makes_of_it(parts):
    text = "9" + "".join(parts)
    if (number := sums.result(text)) is not None:
        assert subprocess.check_output(["bash", "-c", f"echo $(({text}))"], text=True) == f"{number}\n"


def test_a_loop_over_files_beside_the_script_is_no_search_among_places():
    loop = f'files=("$(dirname "$0")"/*.yaml)\nfor each in "${{files[@]}}"; do {RUN} "$each"; done'
    assert held_back(loop) == ["script-folder"]


@pytest.mark.parametrize("line", ["source /home/$(id -un)/.bashrc", 'eval "$(tail -n +10 ~/.bashrc)"'])
def test_a_profile_may_give_a_token_however_it_is_read(line):
    assert held_back(f'{line}\n: "${{HF_TOKEN:?}}"\n{RUN}') == []


def test_in_zsh_bash_source_is_not_the_copy_of_the_script():
    assert offline.check(f'#!/bin/zsh\ncd "$(dirname "${{BASH_SOURCE[0]}}")"\n{RUN}\n') == []


def test_the_lists_of_zsh_start_at_one():
    assert offline.check("#!/bin/zsh\n#SBATCH -a 1-2\nn=(8 16)\npython a.py ${n[$SLURM_ARRAY_TASK_ID]}\n") == []


def test_an_argument_in_a_csh_script_is_found():
    assert [problem.line for problem in offline.check("#!/bin/tcsh\nset n=$1\n")] == [2]
    assert offline.check("#!/bin/tcsh\nif ($#argv > 0) set n=$1\n") == []


@pytest.mark.parametrize("text", ["f() { f; f; }\nf", "a=$1\n" + "a=$a$a\n" * 99 + "ls $a", "a && " * 1200 + "b"])
def test_a_script_that_would_never_end_or_fill_the_memory_is_followed_only_so_far(text):
    assert len(offline.check(f"{TOP}{text}\n")) < 2


PIECES = ["if ", "then ", "fi", "case ", " in ", ")", ";;", "esac", "for ", "do ", "done", "while ", "f() ", "{ ", "}"]
PIECES += ["[ ", " ]", "((", "))", "-z ", "! ", "a", "=", "$a", "${", "$1", ":-", "$(", '"', "\n", "; ", " ", " || "]
PIECES += ["exit", "shift", "export ", "<<a", "\U000f0005", "²"]


@settings(max_examples=100)
@given(st.lists(st.sampled_from(PIECES), max_size=16))
def test_a_broken_script_can_be_followed(parts):
    text = TOP + "".join(parts) + "\n"
    assert all(1 <= problem.line <= text.count("\n") for problem in offline.check(text))
