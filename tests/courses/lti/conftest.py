import pytest

from tests.courses.lti.campus import Campus


@pytest.fixture
def campus(app, lms):
    return Campus(app, lms)


@pytest.fixture
def linked(campus):
    return campus.link()
