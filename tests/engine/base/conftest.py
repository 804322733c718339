from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
from memory import measure


@pytest.fixture(scope="module")
def measured():
    """Runs `measure` in a new process, because tracemalloc also counts the threads of other tests' servers."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        yield lambda *arguments: process.submit(measure, *arguments).result()
