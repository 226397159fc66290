import pytest


@pytest.fixture
def on_lab(app, lab):
    app.use(lab.site())
    client = app.browser("bob")
    client.get("/")
    app.tick()
    return client
