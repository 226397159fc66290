"""Live pages under load, and pages while the database is down."""

import asyncio
import time
from types import SimpleNamespace

import pytest
from django.db import OperationalError, connection

from portal import resting, turns


@pytest.fixture
def doorman(monkeypatch):
    doorman = resting.Doorman()
    monkeypatch.setattr(doorman, "_read_in_turn", lambda: None)  # The tests read the news themselves.
    return doorman


def test_a_process_is_busy_while_it_works_and_not_after(monkeypatch):
    clock = {"monotonic": 0.0, "process_time": 0.0}
    for name in clock:
        monkeypatch.setattr(resting.time, name, lambda name=name: clock[name])
    doorman, said = resting.Doorman(), []
    for cpu in (0.1, 0.1, 0.9, 0.3, 0.05, 0.05, 0.05, 0.05):
        clock["monotonic"] += 1
        clock["process_time"] += cpu
        said.append(doorman.is_busy())
    assert said == [False, False, True, True, True, True, False, False]


def test_a_page_rests_until_its_viewers_job_moves_or_it_grows_old(app, doorman, monkeypatch):
    def stamp(name):
        return app.browser(name).get("/jobs/", headers={"HX-Request": "true"})["Live-Stamp"]

    alices, bobs = stamp("alice"), stamp("bob")
    monkeypatch.setattr(doorman, "is_busy", lambda: False)
    assert not doorman.may_rest(alices)
    monkeypatch.setattr(doorman, "is_busy", lambda: True)
    monkeypatch.setattr(doorman, "_share", 0.5)
    doorman.read_news()
    assert doorman.may_rest(alices)
    assert not any(map(doorman.may_rest, ["x", "é:é:é", alices.replace(":", "0:", 1), alices[:-1]]))

    app.until(app.request("sleep 30", "alice"), "running")
    doorman.read_news()
    time.sleep(0.002)
    assert [doorman.may_rest(each) for each in (alices, bobs, stamp("alice"))] == [False, True, True]
    later = time.time() + resting.REST_SECONDS
    monkeypatch.setattr(resting.time, "time", lambda: later)
    assert not doorman.may_rest(bobs)


def test_at_a_peak_a_page_rests_longer_and_even_news_waits_a_little(app, doorman, monkeypatch):
    stamp = app.browser("alice").get("/jobs/", headers={"HX-Request": "true"})["Live-Stamp"]
    monkeypatch.setattr(doorman, "is_busy", lambda: True)
    monkeypatch.setattr(doorman, "_share", 0.2)
    clock = [time.time() + 30]
    monkeypatch.setattr(resting.time, "time", lambda: clock[0])
    doorman.read_news()
    assert [doorman.may_rest(stamp, occupied) for occupied in (0.2, 0.5)] == [False, True]

    app.until(app.request("sleep 30", "alice"), "running")
    doorman.read_news()
    assert [doorman.may_rest(stamp, occupied) for occupied in (0.5, 0.9)] == [False, True]
    clock[0] += resting.NEWS_WAITS_SECONDS + 1
    assert not doorman.may_rest(stamp, 0.9)


def test_a_process_is_occupied_for_the_share_of_time_that_a_turn_is_taken(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(turns, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    line = turns.Turns()

    async def work(share):
        for _request in range(500):
            end = await line.take(turns.CLICK)
            clock[0] += 0.01 * share
            end()
            clock[0] += 0.01 * (1 - share)
        return line.occupied()

    assert [asyncio.run(work(share)) for share in (0.8, 0.3, 0)] == pytest.approx([0.8, 0.3, 0], abs=0.02)


def test_a_live_update_leaves_out_the_menu_unless_it_asks_for_it(app):
    asked = [{}, {"HX-Request": "true"}, {"HX-Request": "true", "With-Menu": "1"}]
    assert ['id="menu"' in app.browser("alice").get("/", headers=each).text for each in asked] == [True, False, True]


def test_with_the_database_down_pages_and_the_api_say_so(app):
    def down(*_query):
        raise OperationalError("connection refused")

    browser, api = app.browser("alice"), app.api("alice")
    browser.raise_request_exception = api.raise_request_exception = False
    with connection.execute_wrapper(down):
        page, answer = browser.get("/jobs/"), api.get("/api/v1/jobs")
    assert (page.status_code, "database is not answering" in page.text) == (503, True)
    assert (answer.status_code, answer.json()["code"]) == (503, "database_unavailable")
    assert page["Retry-After"] == answer["Retry-After"] == "10"
