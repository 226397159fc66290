"""Tell whether the card that a log names is the GPU type that it is filed under."""

import re

from clusters.gpus import GpuType

_PROFILE = re.compile(r"[0-9]g\.[0-9]+gb")
_NO_PART_OF_A_MODEL = re.compile(
    rf"nvidia|geforce|tesla|quadro|[gr]tx|mig|{_PROFILE.pattern}|[0-9]+ ?gb?\b|sxm[0-9]|hbm[0-9]e?"
)
_MODEL = re.compile(
    r"(pro)? *\b([a-z]{0,2}[0-9]{1,4}(?!ti|super|ada)[a-z]?|titan *[a-z]*|[a-z]{0,2}[0-9]{1,4}) *(ti|super|ada)?\b"
)


def model_of(name: str) -> str:
    """Return "1080ti" for both "GeForce GTX 1080 Ti" and "gtx1080ti", and nothing for a name that has no model."""
    words = _NO_PART_OF_A_MODEL.sub(" ", re.sub(r"[_-]", " ", name.lower())).replace("pro", "pro ")
    found = _MODEL.search(words)
    return "".join(found.groups("")).replace(" ", "") if found else ""


def models_of(kind: GpuType) -> set[str]:
    return {model_of(kind.title), model_of(kind.slurm_name)} - {""}


def contradicts(device: str, kind: GpuType) -> bool:
    """Tell whether the device is known to be another model of card, or another size of slice."""
    if (profile := _PROFILE.search(device.lower())) and profile[0] not in kind.slurm_name.lower():
        is_untyped_slice = kind.is_slice and not _PROFILE.search(kind.slurm_name.lower())
        if not is_untyped_slice:
            return True
    return bool(model_of(device) and models_of(kind)) and model_of(device) not in models_of(kind)
