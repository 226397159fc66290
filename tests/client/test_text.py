import random
import subprocess
import sys
from argparse import Namespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clusters.site import loading
from gpu_portal_client import text
from gpu_portal_client.commands import submit
from gpu_portal_client.errors import Failure

SCRIPT = "#!/bin/bash\n# {}\npython train.py\n"


@pytest.mark.parametrize("encoding", text.UNICODE)
def test_unicode_is_certain_and_loses_its_mark(encoding):
    script = SCRIPT.format("Zoë → 训练")
    assert text.read(script.encode(encoding)) == text.Decoded(script, encoding, is_certain=True)


@pytest.mark.parametrize(
    ("encoding", "comment"),
    [
        ("cp1252", "José Muñoz’s café"),
        ("cp1251", "Обучение модели на двух видеокартах"),
        ("gbk", "训练模型并保存结果到输出目录"),
        ("shift_jis", "モデルを学習して結果を保存する"),
        ("euc_kr", "모델을 학습하고 결과를 저장합니다"),
    ],
)
def test_a_code_page_is_read_and_called_a_guess(encoding, comment):
    read = text.read(SCRIPT.format(comment).encode(encoding), text.CODE_PAGES)
    assert read.text == SCRIPT.format(comment)
    assert not read.is_certain


def test_western_text_is_never_taken_for_another_code_page():
    chance, signs = random.Random(1), "–—‘’“”…\xa0°µ€áéíóúýðþæöüßñçåøšžÁÉÍÓÚÝÐÞÆÖÜÑÇÅØŠŽ"
    shapes = [
        "{}",
        SCRIPT,
        "#!/bin/bash\n#SBATCH {}\n",
        "Name,Email\r\n{},a@example.edu\r\n\x1a",
        "\x1b[31m{}\x1b[0m\n",
    ]
    for _round in range(500):
        words = ("".join(chance.choices("aegnrsB", k=chance.randrange(1, 6))) + chance.choice(signs) for _ in range(9))
        written = chance.choice(shapes).format("".join(list(words)[: chance.randrange(1, 10)]))
        assert text.read(written.encode("cp1252")) == text.Decoded(written, "cp1252", is_certain=False)


@given(st.text(st.characters(codec="utf-8", exclude_categories=["Cc"], exclude_characters="\ufeff")))
def test_utf8_is_never_taken_for_anything_else(written):
    assert text.read(written.encode()) == text.Decoded(written, "utf-8", is_certain=True)


@pytest.mark.parametrize("written", ["\x1b[31mred\x1b[0m\n", "a+b-c +AGE- ~{ab~}", "x\n" * 200_000 + "é"], ids=range(3))
def test_colours_signs_and_a_late_accent_are_utf8(written):
    assert text.read(written.encode()) == text.Decoded(written, "utf-8", is_certain=True)


def test_the_command_line_starts_without_the_detector_or_django():
    program = (
        "import sys, portal.cli, gpu_portal_client.commands.run, gpu_portal_client.commands.submit; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "chardet" not in loaded
    assert "django" not in loaded


def test_a_guess_is_refused_where_nobody_would_see_it(tmp_path):
    (tmp_path / "job.sh").write_bytes(SCRIPT.format("café").encode("cp1252"))
    with pytest.raises(Failure, match=r"Line 2 of .* is not UTF-8"):
        submit.run(Namespace(file=str(tmp_path / "job.sh")))
    (tmp_path / "site.toml").write_bytes('name = "Universität"'.encode("cp1252"))
    with pytest.raises(loading.SiteError, match="is not UTF-8"):
        loading.load(tmp_path / "site.toml")
