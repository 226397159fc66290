import subprocess
import sys

from accounts.helper_archive import pack


def test_the_helper_goes_to_standard_output_with_nothing_beside_it(tmp_path):
    done = subprocess.run([sys.executable, "-m", "portal", "helper", "-"], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout) == (0, pack())
    assert b"install it as root" in done.stderr
    assert list(tmp_path.iterdir()) == []
