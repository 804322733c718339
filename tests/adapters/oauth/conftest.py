import pytest
from oauth_site import running_site


@pytest.fixture(scope="session")
def shared_oauth_site():
    with running_site() as site:
        yield site


@pytest.fixture
def site(shared_oauth_site):
    shared_oauth_site.reset()
    return shared_oauth_site
