import subprocess
from contextlib import suppress

import pytest
from django.core.exceptions import ValidationError
from django.core.files.uploadedfile import SimpleUploadedFile
from django.http import QueryDict
from hypothesis import given
from hypothesis import strategies as st

from gpu_portal_client import text
from schedulers.shell.software import Software, module_names, provider
from workspace.software import dockerfile, packages
from workspace.software.forms import EnvironmentForm


@pytest.mark.parametrize(
    "saved",
    [
        b"numpy torch>=2,<3 a[b,c]",
        b"numpy, torch >= 2,<3; a[b,c]",
        b"!pip install -U numpy 'torch>=2,<3' a[b,c]",
        "# mine\r\n\r\nnumpy  # arrays\r\ntorch>=2,<3\r\na[b,c]\r\n".encode("utf-16"),
        "numpy\rtorch>=2,<3\r\u00a0a[b,c]".encode("utf-8-sig"),
    ],
)
def test_a_package_list_as_people_give_it(saved):
    assert packages.parse(text.decode(saved)) == packages.Packages("list", ("numpy", "torch>=2,<3", "a[b,c]"))


def test_what_only_pip_or_conda_can_read_is_passed_on():
    lines = ("--index-url https://example.org/simple", "a @ git+https://example.org/a", 'b; python_version < "3.12"')
    assert packages.parse("\n".join(lines)) == packages.Packages("requirements", lines)
    assert packages.parse("name: x\ndependencies:\n  - a\nprefix: C:\\x").lines == ("dependencies:", "  - a")
    assert packages.parse("numpy=1.26").for_pip == "numpy==1.26.*"
    with pytest.raises(ValidationError, match="Line 2: “numpy 1"):
        packages.parse("a\nnumpy 1.26")


def test_a_dockerfile_becomes_steps_that_do_the_same(tmp_path):
    found = dockerfile.parse(
        f"\ufeffARG TAG=1\r\nfrom --platform=linux/amd64 a.example.org/b:$TAG AS base\r\n"
        f'ENV A="x y" B=$TAG\r\nWORKDIR {tmp_path}/w\r\n'
        'RUN cd /; echo "$A" \\\r\n  # why\r\n  $B\r\n\r\nRUN ["pwd"]\r\nCMD ["python"]'
    )
    assert (found.image, found.exports) == ("a.example.org/b:1", ['export A="x y"', 'export B="$TAG"'])
    assert subprocess.check_output(["sh", "-ec", "\n".join(found.steps)], text=True) == f"x y 1\n{tmp_path}/w\n"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("FROM a\nCOPY . /x", "Line 2: COPY"),
        ("FROM a\nFROM b", "several stages"),
        ("%post", "not taken"),
        ("FROM $(id)", "FROM needs"),
    ],
)
def test_what_a_dockerfile_cannot_have_is_named(source, words):
    with pytest.raises(ValidationError, match=words):
        dockerfile.parse(source)


@given(
    st.lists(
        st.sampled_from([*"\n\\ \"'=[]%$", "RUN ", "ENV ", "FROM ", "ARG ", "WORKDIR ", "a", "\n%post"])
        | st.text(max_size=1)
    )
)
def test_any_text_is_read_or_refused(parts):
    with suppress(ValidationError):
        assert not any("\n" in step or step.startswith("%") for step in dockerfile.parse("".join(parts)).steps)
    with suppress(ValidationError):
        assert all(line.strip() for line in packages.parse("".join(parts)).lines)


def test_module_listings():
    listing = (
        "/opt/modules:\ncuda/\ncuda/9.0\ncuda/12.0(default)\nMiniconda3/4.9 <L>\nminiconda3/23.1\nUse module spider.\n"
    )
    assert module_names(listing) == ["cuda/12.0", "cuda/9.0", "miniconda3/23.1", "Miniconda3/4.9"]
    assert provider(module_names(listing), "conda") == "miniconda3/23.1"


def test_pasted_install_commands_keep_their_options():
    assert packages.parse("conda install -y -c conda-forge numpy") == packages.Packages(
        "list", ("numpy",), ("conda-forge",)
    )
    pip = packages.parse("pip3 install torch torchvision --index-url https://example.org/cu128")
    assert pip.for_pip == "--index-url https://example.org/cu128\ntorch\ntorchvision"
    with pytest.raises(ValidationError, match="not a package"):
        packages.parse("a=1" + "!=1" * 200 + "?")


def test_dockerfile_spellings():
    found = dockerfile.parse('ENV A "x y"\nRUN [ "$A" = 1 ] && echo y\nRUN echo z \\')
    assert found.steps == ['export A="x y"', """sh -c '[ "$A" = 1 ] && echo y'""", "sh -c 'echo z'"]


def test_a_dockerfile_copied_from_a_web_page_has_plain_spaces():
    assert dockerfile.parse("RUN pip\xa0install\xa0timm").steps == ["sh -c 'pip install timm'"]


def test_a_file_that_is_too_large_is_refused_and_not_cut_short():
    upload = SimpleUploadedFile("requirements.txt", ("numpy\n" * 30_000).encode("utf-16"))
    form = EnvironmentForm(Software([], [], [], []), QueryDict("name=a&kind=venv"), {"upload": upload})
    assert "larger than 256 KB" in form.errors["upload"][0]
