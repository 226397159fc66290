"""Let staff add to a space's materials by a job."""

import shlex

from django.core.exceptions import PermissionDenied
from django.shortcuts import get_object_or_404

from accounts import audit
from accounts.models import User
from core import live
from core.live import topics
from jobs.models import Job
from schedulers.slurm.render import Recipe
from workspace.files.place import Place
from workspace.software import builds
from workspace.spaces.models import Space

# A repository often has the same weights in several formats. Where it has safetensors, the others are left out.
_DOWNLOAD = """import sys
from huggingface_hub import model_info, snapshot_download
name, folder, *only = sys.argv[1:]
info = model_info(name)
others = ["*.bin", "*.h5", "*.msgpack", "*.ot", "*.onnx", "*.onnx_data", "*.tflite", "onnx/*", "openvino/*", "coreml/*"]
has_safetensors = any(file.rfilename.endswith(".safetensors") for file in info.siblings)
left_out = others if has_safetensors and not only else None
snapshot_download(name, revision=info.sha, local_dir=folder, allow_patterns=only or None, ignore_patterns=left_out)
print("Downloaded", name, "at revision", info.sha)"""


def target(user: User, space_id: int) -> Space:
    """Return the space if the user may fill it. One that they are not in looks like a missing one."""
    space = get_object_or_404(Space.objects.open_to(user), pk=space_id)
    if not space.accesses.filter(user=user, is_staff=True).exists():
        raise PermissionDenied
    return space


def start(user: User, space: Space, recipe: Recipe, key: str) -> Job:
    """Submit the job. When it has ended, what it made is opened to the space's people and offered in their forms."""
    job = builds.start(Place.of(user, space.cluster), recipe, key)
    if not space.builds.filter(pk=job.pk).exists():
        space.builds.add(job)
        audit.record("space.job_started", user, user, f"{space}: {recipe.name}")
        live.announce(topics.spaces(space.cluster))
    return job


def model(space: Space, name: str, patterns: list[str]) -> Recipe:
    """Return a recipe that downloads a model from Hugging Face. Its folder appears whole or not at all."""
    folder = name.replace("/", "--")
    lines = [
        "set -e",
        f"place={shlex.quote(f'{space.materials}/models/{folder}')}",
        '[[ ! -e $place ]] || { echo "$place exists already. Delete it to download it again." >&2; exit 1; }',
        'mkdir -p "${place%/*}"',
        "work=$(mktemp -d) draft=${place%/*}/.download-$SLURM_JOB_ID",
        """trap 'rm -rf "$work" "$draft"' EXIT""",
        'python3 -m venv "$work/venv"',
        '"$work/venv/bin/python" -m pip install --quiet --no-cache-dir --no-compile huggingface_hub',
        "export HF_HUB_CACHE=$work/hub HF_XET_CACHE=$work/xet HF_HUB_DISABLE_PROGRESS_BARS=1  # not under your quota",
        f'"$work/venv/bin/python" - {shlex.quote(name)} "$draft" {shlex.join(patterns)} <<\'PYTHON\'',
        _DOWNLOAD,
        "PYTHON",
        'rm -rf "$draft/.cache"',
        '[[ $(ls -A "$draft" 2>/dev/null) ]] || { echo "The model has no such files." >&2; exit 1; }',
        'mv -T "$draft" "$place"',
        'echo "The model is ready in $place."',
    ]
    return Recipe("\n".join(lines), name=f"download-{name.rpartition('/')[2]}"[:100])
