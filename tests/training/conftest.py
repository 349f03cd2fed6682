import pytest

from tests.training.people import drawn


@pytest.fixture(scope="session")
def people():
    """40 people to train on."""
    return drawn().subset(drawn().labels <= 40)


@pytest.fixture(scope="session")
def strangers():
    return drawn().subset(drawn().labels > 40)
