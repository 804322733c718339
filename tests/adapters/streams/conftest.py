import pytest
from stream_lab import Lab


@pytest.fixture
def lab():
    lab = Lab()
    yield lab
    lab.gate.set()  # Or a stuck tool would keep one of the shared threads.
