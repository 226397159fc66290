"""One `gpu-portal run` of one folder, through one portal, on real Slurm, Ray and Kubernetes."""

import base64
import io
import tarfile

from tests.client.laptop import Laptop
from tests.support import ROOT, eventually

TRAIN = """
import os, pathlib, re, sys
from model.layers import WIDTH
gpus = re.findall("[^,]+", os.environ["CUDA_VISIBLE_DEVICES"])
print("width", WIDTH, "GPUs", len(gpus), "secret", os.path.exists("secret.env"))
pathlib.Path("result.txt").write_text("trained")
sys.exit(int(sys.argv[1]))
"""
FOLDER = {"train.py": TRAIN, "model/layers.py": "WIDTH = 64", ".gitignore": "*.env", "secret.env": "KEY=1"}
PRINTED = "width 64 GPUs 1 secret False\n"


def serving(portal, tmp_path, site_text):
    portal.env |= portal.write_site(site_text)
    portal.serve()
    laptop = Laptop(tmp_path / "home")
    laptop.log_in(portal)
    laptop.write(FOLDER)
    eventually(lambda: all(each["nodes"] for each in laptop.json("resources")))
    return laptop, {each["kind"]: each["name"] for each in laptop.json("resources")}


def run(laptop, cluster, code, *more):
    return laptop.start("run", "--cluster", cluster, "--gpus", "1", *more, "--", "python3", "train.py", str(code))


def test_the_same_folder_runs_on_slurm_and_on_ray(lab, ray, portal, tmp_path):
    slurm = lab.site_text().replace("poll_user", "status_calls_per_minute = 600\npoll_user")
    laptop, names = serving(portal, tmp_path, slurm + ray.site_text())
    runs = {(kind, code): run(laptop, names[kind], code) for kind in ("slurm", "ray") for code in (0, 3)}
    for (_kind, code), process in runs.items():
        assert PRINTED in laptop.finish(process, code).stdout
    sent = [each for each in laptop.json("jobs") if not each["from_shell"]]
    done = {each["cluster"]: each for each in sent if each["state"] == "completed"}
    on_slurm, on_ray = done[names["slurm"]], done[names["ray"]]
    assert lab.job(on_slurm["remote_id"])["UserId"].startswith("alice(")
    laptop("fetch", on_slurm["id"], "--to", "results")
    assert (laptop.folder / "results/result.txt").read_text() == "trained"
    assert "keeps no files" in laptop("fetch", on_ray["id"], status=1).stderr


def test_on_kubernetes_as_far_as_a_played_kubelet_goes(kubernetes, portal, tmp_path):
    laptop, names = serving(portal, tmp_path, kubernetes.site_text())
    with portal.api("alice") as api:
        api.put("secrets/MY_KEY", json={"value": "a-plain-value"}).raise_for_status()
    process = run(laptop, names["kubernetes"], 3, "--secret", "MY_KEY")
    remote_id = eventually(lambda: next((each["remote_id"] for each in laptop.json("jobs")), ""))
    pod = kubernetes.kubelet.pod(remote_id)
    assert pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert pod["spec"]["containers"][0]["env"][0]["valueFrom"]["secretKeyRef"]["key"] == "MY_KEY"
    place = f"{pod['metadata']['namespace']}/configmaps/{pod['spec']['volumes'][0]['configMap']['name']}"
    code = base64.b64decode(kubernetes.get(f"/api/v1/namespaces/{place}")["binaryData"]["code.tar.gz"])
    with tarfile.open(fileobj=io.BytesIO(code)) as archive:
        assert {each.name for each in archive if each.isfile()} == set(FOLDER) - {"secret.env"}
    kubernetes.kubelet.start(remote_id, b"first\n")
    assert process.stdout.readline() == "first\n"
    kubernetes.kubelet.finish(remote_id, 3, b"last a-plain-value\n")
    assert laptop.finish(process, 3).stdout == "last [secret]\n"

    manifest = ROOT / "tests/schedulers/kubernetes/dcgmproftester.yaml"
    assert "SYS_ADMIN" in laptop("submit", manifest, status=1).stderr
    with portal.api("alice") as api:
        assert "no login node" in api.get("files").json()["detail"]
        body = {"clusters": [names["kubernetes"]], "yaml": manifest.read_text()}
        assert "SYS_ADMIN" in api.post("manifests", json=body).json()["detail"]
        body["yaml"] = body["yaml"].partition("      securityContext")[0]
        [job] = api.post("manifests", json=body).json()["items"]
    assert kubernetes.kubelet.pod(eventually(lambda: laptop.json("jobs", job["id"])["remote_id"]))["spec"]["nodeName"]
