import gc
import tracemalloc


def measure(function, *arguments):
    """What the function returns, the bytes that it leaves allocated, and the most that it had allocated at once."""
    function(*arguments)  # The first call also allocates what coverage keeps about its lines.
    gc.collect()  # This empties the free lists. An object taken from one would not be counted.
    tracemalloc.start()
    try:
        return function(*arguments), *tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
