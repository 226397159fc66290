"""Pages while the database is down."""

from django.db import OperationalError, connection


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
