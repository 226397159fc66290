"""Find the device files and driver libraries of the GPU that Slurm has given to this job."""

from __future__ import annotations

import glob
import os
import re
import shutil
import subprocess

_DRIVER = re.compile(r"^\s*(lib(?:cuda|cudadebugger|nvcuvid|nvoptix|nvidia-[\w-]+)\.so[\d.]*) .*64.* => (\S+)$", re.M)


def devices(folder: str = "/dev") -> tuple[list[str], dict[str, str]]:
    """Return the job's device files, and the variables that tell CUDA which GPU to take."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    if visible in ("", "NoDevFiles"):
        return [], {"CUDA_VISIBLE_DEVICES": ""}
    _output("nvidia-modprobe", "-u", "-c0")  # CUDA would call this itself, but it needs rights that the sandbox drops.
    found = sorted(glob.glob(f"{folder}/nvidia*"))
    numbered = [path for path in found if re.fullmatch(r"nvidia\d+", os.path.basename(path))]
    cards = list(filter(_opens, numbered))
    if len(cards) > 1:  # Slurm does not close the other cards on this node, so they are left out here.
        facts = _output("nvidia-smi", "--query", f"--id={visible}")
        minor, uuid = re.search(r"Minor Number\s*: (\d+)", facts), re.search(r"GPU UUID\s*: (\S+)", facts)
        if minor and uuid and not re.search(r"MIG Mode\s+Current\s*: Enabled", facts):
            cards, visible = [f"{folder}/nvidia{minor[1]}"], uuid[1]
    order = {name: value for name, value in os.environ.items() if name == "CUDA_DEVICE_ORDER"}
    return [*(path for path in found if path not in numbered), *cards], {"CUDA_VISIBLE_DEVICES": visible, **order}


def driver_files() -> dict[str, str]:
    """Return what an image lacks because it must match the node's kernel, by file name."""
    found = dict(reversed(_DRIVER.findall(_output(shutil.which("ldconfig") or "/sbin/ldconfig", "-p"))))
    program = shutil.which("nvidia-smi")
    return {**found, "nvidia-smi": program} if program else found


def _opens(path: str) -> bool:
    try:
        os.close(os.open(path, os.O_RDWR))
    except OSError:
        return False
    return True


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, timeout=60).stdout.decode(errors="replace")
    except (OSError, subprocess.TimeoutExpired):
        return ""
