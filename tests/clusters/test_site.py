import pytest

from clusters import gpus
from clusters.site import loading
from tests.support import ROOT

GOOD = (ROOT / "examples/site-b.toml").read_text()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_site_file_reads_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "site.toml").write_text(GOOD.replace("/etc/gpu-portal/", ""), encoding, newline="\r\n")
    cluster = loading.load(tmp_path / "site.toml").cluster("teaching")
    assert (cluster.gpus["rtx6000"].memory_gb, cluster.rest.jwt_key_file) == (24, tmp_path / "jwt.key")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("memory_gb = 11", "memory = 11", r"clusters\[0\].gpus.gtx1080ti.memory: there is no such key"),
        ("memory_gb = 11", 'share = "a lot"', r"gtx1080ti.share: write it as a fraction"),
        ('host = "teaching.example.edu"', "", r"clusters\[0\].ssh.host: this key is required"),
        ("ssh-ed25519 AAAA", "SHA256:", r"ssh.host_keys\[0\]: write it as in"),
        ("ca_key_file", "sudo_key_file", "give either ca_key_file"),
        ('poll_user = "gpuportal"', "", "set poll_user"),
        ('name = "teaching"', "name = teaching", r"not valid TOML.*line \d+"),
    ],
)
def test_an_error_names_the_key(tmp_path, old, new, message):
    (tmp_path / "site.toml").write_text(GOOD.replace(old, new))
    with pytest.raises(loading.SiteError, match=message):
        loading.load(tmp_path / "site.toml")


@pytest.mark.parametrize(
    ("name", "meaning"),
    [
        ("h100", "1 = a whole card"),
        ("nvidia_h200_nvl_4g.71gb", "1 = 4/7 of a card, 71 GB"),
        ("", "1 = a whole card"),
    ],
)
def test_a_gpu_type_that_the_site_file_does_not_know_still_works(name, meaning):
    assert gpus.describe(loading.trial().clusters[0], name).meaning == meaning
