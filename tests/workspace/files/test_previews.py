import json
from contextlib import suppress
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import html

from schedulers.errors import Refused
from tests.support.forms import Form
from tests.workspace.files import samples
from tests.workspace.sessions.driving import configure, until
from workspace.files import notebooks, tables
from workspace.sessions.models import Session

WORDS = st.sampled_from(
    ["cells", "cell_type", "markdown", "source", "outputs", "output_type", "error", "data", "text/html", "image/png"]
)
JSON = st.recursive(
    WORDS | st.none() | st.integers() | st.just(samples.FRAME),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=10,
)


def test_a_notebook_is_shown_with_nothing_that_runs_or_is_fetched(trial):
    trial.write({"a.ipynb": samples.EVERYTHING, "cut.ipynb": samples.EVERYTHING[:-9]})
    [shown] = html.fromstring(trial.get("entry/", "a.ipynb").text).find_class("notebook")
    assert shown.xpath(".//script | .//style | .//@onclick") == []
    assert shown.xpath(".//@src") == [f"data:image/png;base64,{samples.PIXEL}"]
    assert shown.xpath(".//h3/text()") == ["Lab 1"]
    assert shown.xpath(".//pre/text()") == ["train(epochs=2)", "100%\ndone ?", "<HTML>", "ValueError\ntoo big"]
    assert shown.xpath(".//tr/*/text()") == ["loss", "0", "<0.5", "7"]
    assert "is damaged" in trial.get("entry/", "cut.ipynb").text


def test_a_long_notebook_is_cut_and_says_so():
    read = notebooks.read(samples.notebook(*[{"output_type": "stream", "text": "x" * 30_000 + "end"}] * 100))
    assert read.is_cut
    assert read.blocks[2].text.endswith("end")
    assert sum(len(block.text) for block in read.blocks) < 1_001_000
    with pytest.raises(Refused):
        notebooks.read("[" * 100_000)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(JSON, st.text('a1,;\t"\n\r \0', max_size=30))
def test_any_content_is_read_or_refused(value, text):
    cells = [value, {"source": value, "attachments": value, "outputs": [value, {"data": value}]}]
    assert all(isinstance(block.text, str) for block in notebooks.read(json.dumps({"cells": cells})).blocks)
    with suppress(Refused):
        table = tables.read(text)
        assert table is None or len({len(row) for row in table.rows}) <= 1


@pytest.mark.parametrize(
    "saved",
    [
        'name,loss\n"Zoë","0,5"\nBo,<b>\n'.encode(),
        "Results;\r\n;\r\nname;loss;\r\nZoë;0,5;\r\nBo;<b>;\r\n".encode("cp1252"),
        "sep=;\rname;loss\rZoë;0,5\rBo;<b>".encode("utf-8-sig"),
        "name\tloss\r\nZoë\t0,5\r\nBo\t<b>\r\n".encode("utf-16"),
    ],
    ids=range(4),
)
def test_a_csv_is_a_table_however_it_was_saved(trial, saved):
    trial.send("a.csv", saved)
    page = html.fromstring(trial.get("entry/", "a.csv").text)
    assert page.xpath("//thead//th/text()") == ["name", "loss"]
    assert page.xpath("//tbody//td/text()") == ["Zoë", "0,5", "Bo", "<b>"]


def test_a_table_that_was_cut_shows_no_half_row():
    assert tables.read("1,2\n3,45\n6,7", is_cut=True) == tables.Table([], [], [["1", "2"], ["3", "45"]], True)


def test_open_in_jupyterlab_starts_one_session_and_then_uses_it(app, trial):
    app.settings.APPS_URL = "http://*.apps.localhost"
    serves = "exec python3 -m http.server -b 127.0.0.1 $PORT"
    configure(app, apps=[{"name": "jupyter", "title": "JupyterLab", "command": serves, "guards_itself": True}])
    trial.client.get("/")
    app.tick()
    trial.write({"a #1.ipynb": samples.notebook(), "b/c.ipynb": samples.notebook()})
    form = Form(trial.client, trial.url("entry/", "a #1.ipynb"), "Open in JupyterLab")
    first, _again = form.send().url, form.send()
    assert "opens here by itself" in trial.client.get(first).text
    until(app, Session.objects.get(), lambda session: session.state == "ready")
    second = Form(trial.client, trial.url("entry/", "b/c.ipynb"), "Open in JupyterLab").send().url
    entrances = [trial.client.get(trial.client.get(url).url).url for url in (first, second)]
    assert [parse_qs(urlsplit(url).query)["next"] for url in entrances] == [
        [f"/lab/tree/{trial.name}/a%20%231.ipynb"],
        [f"/lab/tree/{trial.name}/b/c.ipynb"],
    ]
    assert Session.objects.count() == 1
    entrance = trial.client.get(second).url
    for address, opened in ((entrance, f"/tree/{trial.name}/b/c.ipynb"), (urlsplit(entrance).path, "")):
        on_a_phone = trial.client.get(address, headers={"User-Agent": "Mozilla/5.0 (iPhone) Mobile/15E148"}).url
        assert parse_qs(urlsplit(on_a_phone).query)["next"] == [f"/doc/workspaces/phone{opened}"]

    trial.write({".hidden/d.ipynb": samples.notebook()})  # JupyterLab shows nothing hidden below its own folder.
    hidden = [Form(trial.client, trial.url("entry/", ".hidden/d.ipynb"), "Open in JupyterLab") for _tab in range(2)]
    [address] = {form.send().url for form in hidden}
    assert parse_qs(urlsplit(address).query)["next"] == ["/lab/tree/d.ipynb"]
    assert Session.objects.count() == 2


def test_open_in_jupyterlab_still_leads_to_the_notebook_by_way_of_the_form(app, trial):
    app.settings.APPS_URL = "http://*.apps.localhost"
    asks = [{"name": "theme", "label": "Theme", "required": True}]
    configure(app, apps=[{"name": "jupyter", "title": "JupyterLab", "command": "echo $SOCKET", "fields": asks}])
    trial.client.get("/")
    app.tick()
    trial.write({"b/c d.ipynb": samples.notebook()})
    form = Form(trial.client, trial.url("entry/", "b/c d.ipynb"), "Open in JupyterLab").send().url
    waiting = Form(trial.client, form, "Start").send(field_theme="dark").url
    assert parse_qs(urlsplit(waiting).query) == {"open": ["1"], "next": ["/lab/tree/c%20d.ipynb"]}
    update = trial.client.get(waiting).context["update_url"]
    assert trial.client.get(update, headers={"HX-Request": "true"}).context["own_url"] == waiting
