"""Encodings in the editor, and folders with nothing in them. In Chromium, on the trial."""

import pytest
from playwright.sync_api import expect

from tests.support.running import click, look, menu

PICKER = """async () => {
    const top = await (await navigator.storage.getDirectory()).getDirectoryHandle("picked", { create: true });
    await top.getDirectoryHandle("results", { create: true });
    await top.getFileHandle("a.py", { create: true });
    window.showDirectoryPicker = async () => top;
}"""


@pytest.fixture
def home(portal, page):
    portal.serve()
    page.goto(portal.last_line("link", "ada", "--create"))
    menu(page, "Files")
    expect(page.get_by_text("Nothing here yet")).to_be_visible()
    return portal.folder / "data/trial/home/ada"


def test_a_gbk_file_gets_an_arrow_and_folders_arrive_with_their_empty_ones(page, home, tmp_path):
    (tmp_path / "dragged/results/plots").mkdir(parents=True)
    (tmp_path / "dragged/a.py").write_bytes("# 训练模型\nprint(1)\n".encode("gbk"))
    browser = page.context.new_cdp_session(page)
    dragged = {"items": [], "files": [str(tmp_path / "dragged")], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        browser.send("Input.dispatchDragEvent", {"type": kind, "x": 700, "y": 400, "data": dragged})
    expect(page.get_by_role("link", name="dragged")).to_be_visible()
    assert (home / "dragged/results/plots").is_dir()

    page.evaluate(PICKER)  # No test can click in the system's dialogue, so it is given a real folder of the browser's.
    page.get_by_text("Upload a folder").click()
    expect(page.get_by_role("link", name="picked")).to_be_visible()
    assert (home / "picked/results").is_dir()
    assert (home / "picked/a.py").is_file()

    page.goto(page.url + "edit/?path=dragged/a.py&encoding=cp1252")
    content = page.get_by_role("textbox", name="Content")
    content.press("Control+End")
    page.keyboard.insert_text("# →")
    click(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("has no “→”")
    look(page, "editor-encoding", with_axe=True)
    page.get_by_label("Encoding").select_option(label="Simplified Chinese (GBK, GB 18030): 训练模型")
    click(page, "Read it again")
    expect(content).to_contain_text("训练模型")
    page.get_by_label("The text reads rightly").check()
    click(page, "Save")
    expect(page.get_by_text("Saved.")).to_be_visible()
    assert (home / "dragged/a.py").read_bytes() == "# 训练模型\nprint(1)\n# →".encode("gbk")
