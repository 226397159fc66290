"""What a user brings to the lab: a `docker save` archive, made from the lab's own bash and Python."""

import pytest

from tests.support import need

_MAKE = r"""
set -e; mkdir -p /tmp/image/root/{tmp,usr/lib}; cd /tmp/image
for program in /bin/{sh,bash,cat,mkdir} /usr/bin/python3; do
    for file in $program $(ldd $program | grep -o '/[^ ]*'); do install -D $file root$file; done
done
python=$(python3 -c 'import os; print(os.path.dirname(os.__file__))')
mkdir root$python; cp -r $python/{encodings,os.py,linecache.py} root$python
tar -C root -cf layer.tar .
echo '{"architecture": "'$(dpkg --print-architecture)'", "os": "linux", "config": {"Env": ["PATH=/usr/bin:/bin"]},
    "rootfs": {"type": "layers", "diff_ids": ["sha256:'$(sha256sum layer.tar | cut -c-64)'"]}}' >config.json
echo '[{"Config": "config.json", "RepoTags": ["small:1"], "Layers": ["layer.tar"]}]' >manifest.json
tar -cf /tmp/small.tar config.json manifest.json layer.tar; rm -r /tmp/image
"""


@pytest.fixture
def lab_software(lab):
    need("micromamba, for the lab's Apptainer and conda", (lab.root / "lab/software").exists())
    return lab


@pytest.fixture
def docker_archive(lab_software):
    lab_software.run(_MAKE)
    return lab_software.root / "tmp/small.tar"
