import pytest

from tests.support.courses import course_of, enrol


@pytest.fixture
def course(app):
    return course_of(app, zone="America/New_York")


@pytest.fixture
def sam(app, course):
    return enrol(app, course)


@pytest.fixture
def kim(app, course):
    return enrol(app, course)
