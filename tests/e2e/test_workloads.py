"""Workflows on Ray and Kubernetes, in Chromium."""

import os

from playwright.sync_api import expect

from tests.support import ROOT, eventually, need
from tests.support.running import click, look, menu, unfold

DCGM = ROOT / "tests/schedulers/kubernetes/dcgmproftester.yaml"
# What the played kubelet gives as the pod's log, in the tool's format.
DCGM_LOG = b"CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: 40\n" + b"".join(
    b"TensorEngineActive: generated ???, dcgm 0.000 (%.1f gflops)\n" % each for each in (20000, 26100, 26300, 26500)
)


def test_the_torch_task_runs_on_ray_and_its_log_streams(ray, redis_url, portal, page):
    need("a venv with torch, named by TEST_TORCH_VENV", os.environ.get("TEST_TORCH_VENV"))
    site = ray.site_text(more='dashboard_url = "https://ray.example.edu"\ndashboard_roles = ["student"]')
    portal.env |= portal.write_site(site) | {"PORTAL_BROKER_URL": redis_url}
    portal.serve(env=portal.write_site(site.replace(str(ray.basic_file), "unreadable"), "web.toml"))  # As on a campus.
    portal.worker()
    page.goto(portal.last_line("link", "alice", "--create"))
    expect(page.get_by_text("1 of 1 cards free")).to_be_visible()
    look(page, "ray-home")
    menu(page, "Templates")
    click(page, "A torch task on Ray", "link")
    expect(page.locator("#script")).to_contain_text("- torch")
    unfold(page)
    page.get_by_label("pip packages").clear()  # This Ray has torch already, and no network.
    gate = ray.folder / "gate"  # The job waits at its end until this exists.
    page.get_by_label("Upload files").set_input_files(
        {"name": "wait.sh", "mimeType": "text/plain", "buffer": f"until [ -e {gate} ]; do sleep 0.1; done".encode()}
    )
    expect(page.locator("#kept")).to_contain_text("wait.sh")
    page.get_by_label("Upload files").set_input_files(
        {"name": "end.sh", "mimeType": "text/plain", "buffer": b"#!/bin/sh\necho The end | rev"}
    )
    expect(page.locator("#kept")).to_contain_text("end.sh")
    page.get_by_label("Command", exact=True).fill("python main.py && sh wait.sh && ./end.sh")
    expect(page.locator("#script")).to_contain_text("entrypoint: python main.py && sh wait.sh")
    expect(page.get_by_label("Spread my Ray tasks")).not_to_be_checked()
    expect(page.locator("#sharing")).to_contain_text("can read your jobs")
    look(page, "ray-form", with_axe=True)
    click(page, "Submit job")

    expect(page.locator("#stdout")).to_contain_text("Product of shape (1000, 1000), mean 250", timeout=180_000)
    expect(page.locator("#state")).to_have_text("Running")
    expect(page.locator("#stdout")).to_contain_text("Ray gave this task the GPU ['0']")
    expect(page.locator("#dashboard")).to_have_attribute("href", "https://ray.example.edu")
    look(page, "ray-job", with_axe=True)
    gate.touch()
    expect(page.locator("#stdout")).to_contain_text("dne ehT")
    expect(page.locator("#state")).to_have_text("Completed")
    assert ray.password not in page.content() + portal.log.read_text()


def test_an_admins_yaml_gets_a_gpu_node_and_a_students_copy_is_refused(kubernetes, portal, new_page):
    portal.env |= portal.write_site(kubernetes.site_text("lab") + kubernetes.site_text("spare"))
    portal.serve()
    student, admin = new_page(), new_page()
    for page, who in ((student, ["bob"]), (admin, ["chief", "--admin"])):
        page.goto(portal.last_line("link", *who, "--create"))
        expect(page.get_by_text("2 of 2 cards free").first).to_be_visible()
        menu(page, "New job")
        look(page, "kubernetes-form", with_axe=True)
        click(page, "Upload or edit a YAML")
        page.get_by_label("Or open a file from your computer").set_input_files(DCGM)
        expect(page.locator(".cm-content")).to_contain_text("SYS_ADMIN")
        click(page, "Publish")

    expect(student.locator("#refusal")).to_contain_text("capabilities.add (SYS_ADMIN) is not allowed")
    expect(student.locator(".cm-content")).to_contain_text("dcgmproftester")
    look(student, "kubernetes-refused", with_axe=True)

    [job] = eventually(lambda: kubernetes.get("/apis/batch/v1/jobs")["items"])
    number = job["metadata"]["labels"]["gpu-portal/id"]
    pod = kubernetes.kubelet.pod(number)
    assert (pod["spec"]["nodeName"], pod["metadata"]["namespace"]) == ("t4-1", "portal-trusted")
    assert pod["spec"]["containers"][0]["securityContext"] == {"capabilities": {"add": ["SYS_ADMIN"]}}
    kubernetes.kubelet.hold(number, "ImagePullBackOff")
    expect(admin.locator("#explanation")).to_contain_text("Its image cannot be pulled")
    kubernetes.kubelet.start(number, DCGM_LOG)
    expect(admin.locator("#stdout")).to_contain_text("26500.0 gflops")
    expect(admin.locator("#events")).to_contain_text("to t4-1")
    kubernetes.kubelet.finish(number)
    expect(admin.locator("#state")).to_have_text("Completed")
    look(admin, "kubernetes-job", with_axe=True)

    menu(admin, "Cluster")
    look(admin, "kubernetes-nodes", with_axe=True)
    click(admin, "Benchmarks", "link")
    expect(admin.locator("#comparison")).to_contain_text("Tesla-T4")
    expect(admin.locator("#comparison strong")).to_have_text("26.3")
    look(admin, "kubernetes-benchmarks")


def test_someone_whom_ray_does_not_serve_is_led_to_the_same_form_on_slurm(lab, portal, page):
    endpoint = (ROOT / "examples/site-d.toml").read_text().partition("[[clusters]]")[2]  # It is alice's.
    portal.env |= portal.write_site(f"{lab.site_text()}\n[[clusters]]{endpoint}")
    portal.serve()
    page.goto(portal.last_line("link", "bob", "--create"))
    expect(page.get_by_text("slices free").first).to_be_visible()
    menu(page, "New job")
    click(page, "Ray cluster", "link")
    expect(page.get_by_text("Ray cluster is kept for one person")).to_be_visible()
    page.get_by_label("Command", exact=True).fill("python3 train.py")
    expect(page.locator("#script")).to_contain_text("sh -c 'python3 train.py'")
    expect(page.locator("#script")).to_contain_text("#SBATCH --gres=gpu")
    look(page, "ray-on-slurm-form", with_axe=True)


def test_a_secret_is_stored_and_ticked_on_kubernetes_through_a_worker(kubernetes, redis_url, portal, page):
    site, value = kubernetes.site_text(), "a-value-of-no-known-shape"
    portal.env |= portal.write_site(site) | {"PORTAL_BROKER_URL": redis_url}
    portal.serve(env=portal.write_site(site.replace(str(kubernetes.token_file), "unreadable"), "web.toml"))
    portal.worker()
    page.goto(portal.last_line("link", "carol", "--create"))
    expect(page.get_by_text("2 of 2 cards free")).to_be_visible()
    menu(page, "New job")
    unfold(page)
    click(page, "Store a secret", "link")
    page.get_by_label("Name").fill("MY_KEY")
    page.get_by_label("Value").fill(value)
    click(page, "Store it")
    expect(page.get_by_text("MY_KEY is stored")).to_be_visible()
    look(page, "kubernetes-secrets", with_axe=True)
    menu(page, "New job")
    unfold(page)
    page.get_by_label("MY_KEY").check()
    expect(page.locator("#script")).to_contain_text("gpu-portal/secrets: MY_KEY")
    look(page, "kubernetes-secret-ticked")
    click(page, "Submit job")
    [job] = eventually(lambda: kubernetes.get("/apis/batch/v1/jobs")["items"])
    kubernetes.kubelet.start(job["metadata"]["labels"]["gpu-portal/id"], f"MY_KEY={value}\n".encode())
    expect(page.locator("#stdout")).to_contain_text("MY_KEY=[secret]")
    assert value not in portal.log.read_text()
