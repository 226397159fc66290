"""The line that finds a conda in the user's home."""

import subprocess

from schedulers.shell.software import FIND_CONDA
from schedulers.slurm import render, unrender


def test_a_script_from_before_that_line_still_fills_the_form():
    recipe = render.Recipe("python train.py", conda="thesis")
    assert unrender.read_body(render.body(recipe)) == recipe
    assert unrender.read_body(render.body(recipe).replace(f"{FIND_CONDA}\n", "")) == recipe


def test_a_conda_outside_the_usual_folders_is_found_by_its_register(tmp_path):
    def find():
        command = ["/bin/bash", "-c", f"set -e; {FIND_CONDA}\ntype -P conda || echo none"]
        return subprocess.check_output(command, env={"HOME": str(tmp_path), "PATH": str(tmp_path)}, text=True).strip()

    (tmp_path / "grep").symlink_to("/usr/bin/grep")
    (program := tmp_path / "scratch/condabin/conda").parent.mkdir(parents=True)
    program.touch(0o755)
    assert find() == "none"
    (tmp_path / ".conda").mkdir()
    (tmp_path / ".conda/environments.txt").write_text(f"{tmp_path}/scratch\n{tmp_path}/scratch/envs/thesis\n")
    assert find() == str(program)
