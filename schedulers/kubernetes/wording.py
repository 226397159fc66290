"""Kubernetes' reasons in plain words. They quote nothing of a job's own, since others may see the queue."""

import re

from schedulers.kubernetes import resources

QUOTA_FULL = "It waits for room in the quota, which other jobs are using."
STOPPING = "It is being stopped."

_PULL = "Its image cannot be pulled. Check the image's name and tag, and that it is public."
_NO_START = "Its container could not be started. Check that the image has the command."
_REASONS = {
    **dict.fromkeys(("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull"), _PULL),
    "InvalidImageName": "Its image's name is not valid. Names are lower case, as in python:3.12.",
    "CrashLoopBackOff": "It crashes each time it starts, and Kubernetes keeps restarting it. The log says why.",
    "OOMKilled": "It used more memory than it asked for. Ask for more.",
    "DeadlineExceeded": "It reached its time limit.",
    "BackoffLimitExceeded": "It failed each time that it was tried.",
    "Evicted": "Its node ran short of memory or disk, and evicted it.",
    "Preempted": "It was stopped to make room for more urgent work.",
    "UnexpectedAdmissionError": "Its node could not give it the GPU after all. Run it again.",
    "CreateContainerConfigError": "Its container cannot be set up. A secret or a ConfigMap that it needs is missing.",
    "FailedMount": "One of its volumes cannot be mounted.",
    **dict.fromkeys(("StartError", "ContainerCannotRun", "RunContainerError", "CreateContainerError"), _NO_START),
    "ContainerCreating": "Its node is pulling the image and starting the container.",
    "PodInitializing": "Its init containers are running.",
    "SuccessfulCreate": "Its pod was made.",
    "SuccessfulDelete": "Its pod was removed.",
    "Scheduled": "It was given a node.",
    "Pulling": "Its node is pulling the image.",
    "Pulled": "The image is on its node.",
    "Created": "Its container was made.",
    "Started": "Its container started.",
    "Killing": STOPPING,
    "Completed": "It finished.",
}


def of(reason: str, message: str = "") -> str:
    """Explain a reason, or return an empty string for one that is not known here."""
    if reason in ("Unschedulable", "FailedScheduling"):
        return _unschedulable(message)
    if reason == "FailedCreate":
        return QUOTA_FULL if "exceeded quota" in message else "Kubernetes will not make its pod. Its events say why."
    if reason in ("Failed", "BackOff"):  # The kubelet's events, which only the message tells apart.
        if re.search("pull(?:ing)? image|ImagePull", message):
            return _PULL
        if re.search(r"couldn't find key|(?:secret|configmap) \S+ not found", message):
            return _REASONS["CreateContainerConfigError"]
        return _REASONS["CrashLoopBackOff"] if reason == "BackOff" else _NO_START
    return _REASONS.get(reason, "")


def _unschedulable(message: str) -> str:
    message = message.partition("preemption:")[0]
    short = re.findall(r"Insufficient ([\w./-]*\w)", message)
    if any(map(resources.is_gpu, short)):
        return "It waits for a node with enough free GPUs."
    if short:
        names = {"cpu": "CPUs", "memory": "memory", "ephemeral-storage": "disk"}
        return f"It waits for a node with enough free {' and '.join(names.get(name, name) for name in short)}."
    if "persistentvolumeclaim" in message.lower():
        return "It waits for a volume that does not exist or is not ready."
    if "unschedulable" in message or "taint" in message:
        return "The nodes that could run it are closed for now."
    if "affinity" in message:
        return "No node matches its node selector or affinity. Cancel it, and change that."
    return "No node can take it at present."
