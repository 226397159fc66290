"""Gives all runs of a sweep the code that there was when it was sent.

`take.py` copies the code on the login node. The runs still work in the user's folder, so their data and outputs stay
where they are. `start.sh` puts hooks into Python and bash, which read a copy in place of a file that has changed.
"""

import json
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from schedulers.errors import Refused
from schedulers.shell import Shell
from schedulers.slurm import render, script
from schedulers.slurm.places import places_in

_HERE = Path(__file__).parent
_HOOKS = {"start.sh": "start.sh", "each_bash.sh": "each_bash.sh", "python/sitecustomize.py": "each_python.py"}


@dataclass(frozen=True)
class Copy:
    folder: str  # It is empty if nothing was copied.
    remark: str  # It tells the user of code that was left out.


def take(shell: Shell, text: str, folder: str, *, as_user: str, name: str, in_use: Iterable[str]) -> Copy:
    """Copy the code of a script that is sent from `folder`. Old copies go, but for those that `in_use` names."""
    request, command = script.scan(text)[0], text.partition(render.SAME_CODE)[2]
    places = places_in(command)
    plan = {
        "name": name,
        "in_use": list(in_use),
        "folder": [folder, request.text("chdir")],
        "command": command,
        "entered": places.entered,
        "named": places.named,
        "waits": "dependency" in request,
        "hooks": {target: (_HERE / source).read_text() for target, source in _HOOKS.items()},
    }
    program = shlex.quote((_HERE / "take.py").read_text())
    result = shell.run(f"printf %s {shlex.quote(json.dumps(plan))} | python3 -I -c {program}", as_user=as_user)
    if result.status:
        cause = result.stderr.rpartition("\n")[2]
        raise Refused(
            f"The sweep's code could not be copied to ~/.gpu-portal/code: {cause}. Make room in your home folder, "
            "or tick “Let runs that start later see my edits”."
        )
    return Copy(**json.loads(result.stdout))
