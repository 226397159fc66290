"""A log counts only for the card that it was measured on."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone

from clusters.gpus import describe
from clusters.site import Site
from monitor.benchmarks import cards, comparing, parsing, running
from monitor.benchmarks.models import Run
from tests.monitor.benchmarks.test_benchmarks import NBODY

# Each card by a name that its driver gives, and as a site might call it in Slurm.
CARDS = {
    "NVIDIA A100-SXM4-40GB": "a100",
    "NVIDIA A10": "a10",
    "NVIDIA H100 80GB HBM3": "h100_80gb",
    "NVIDIA H200 NVL": "nvidia_h200_nvl",
    "NVIDIA L40S": "l40s",
    "NVIDIA L40": "L40",
    "Tesla T4": "t4",
    "Tesla V100-PCIE-32GB": "tesla_v100",
    "GeForce GTX 1080 Ti": "gtx1080ti",
    "GeForce GTX 1080": "1080",
    "NVIDIA GeForce RTX 2080 SUPER": "rtx2080super",
    "NVIDIA GeForce RTX 3090": "rtx_3090",
    "Quadro RTX 6000": "rtx6000",
    "NVIDIA RTX A6000": "rtxa6000",
    "NVIDIA RTX 6000 Ada Generation": "rtx6000ada",
    "NVIDIA RTX PRO 6000 Blackwell Server Edition": "rtxpro6000",
    "NVIDIA TITAN V": "titanv",
}


@pytest.mark.parametrize("device", CARDS)
def test_a_card_fits_its_own_type_and_no_other(device):
    fitting = [name for name in CARDS.values() if not cards.contradicts(device, describe(None, name))]
    assert fitting == [CARDS[device]]


def test_a_slice_fits_neither_another_size_nor_the_whole_card():
    device = "NVIDIA A100-SXM4-40GB MIG 1g.5gb"
    assert not cards.contradicts(device, describe(None, "1g.5gb"))
    assert cards.contradicts(device, describe(None, "3g.20gb"))
    assert cards.contradicts(device, describe(None, "a100"))


@pytest.mark.parametrize(
    ("title", "log", "words"),
    [
        ("A100", NBODY, "Read from the log"),
        ("A100", NBODY.replace("NVIDIA A100", "GeForce GTX 1080 Ti"), "on GeForce GTX 1080 Ti, not on A100"),
        ("A100", NBODY.replace("NVIDIA A100", "Tesla T4") + NBODY, "on Tesla T4"),
        ("Card", NBODY, "does not know which card"),
    ],
)
def test_an_upload_is_checked_against_the_type_that_was_chosen(app, title, log, words):
    app.use(Site(clusters=[{"name": "trial", "transport": "local", "gpus": {"1g.24gb": {"title": title}}}]))
    admin = app.browser(app.user("chief", admin=True))
    app.tick()
    fields = {"action": "upload", "upload-gpu": "1g.24gb", "upload-day": timezone.localdate()}
    page = admin.post("/benchmarks/", fields | {"upload-log": SimpleUploadedFile("a", log.encode())}, follow=True)
    assert words in page.text
    assert Run.objects.exists() == (words == "Read from the log")


def test_a_stored_log_of_another_card_does_not_lower_the_figure(app):
    for log in (NBODY, NBODY.replace("NVIDIA A100", "GeForce GTX 1080 Ti").replace("12000", "7000")):
        running.store(Run(cluster="trial", gpu_type="a100"), parsing.read(log))
    assert [each.value for each in comparing.groups(app.cluster, "cuda_nbody")] == [12000.5]
