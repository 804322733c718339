"""The process's standard streams, without blocking an event loop."""

from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import Unpack

from sansio_mcp import Server

from .._io.async_shutdown import drain_async
from .._io.files import READ_SIZE, can_poll, claim_standard_streams, read_some, set_blocking, write_all
from .._io.process import unwinding_on_sigterm
from .._io.runtime import ThreadCall, current_runtime
from .._io.shutdown import run_drain_hooks
from .._io.threads import start_thread
from .._io.workers import Workers
from ..driver import Options
from .stream import Stream

# Not one set of two: a read outlives a cancelled `serve`, and must not keep the next one from writing.
_READER, _WRITER = Workers(1), Workers(1)


async def serve_stdio(server: Server, **options: Unpack[Options]) -> None:
    runtime = current_runtime()
    input, output = claim_standard_streams()
    stream = Stream(runtime, server, False, options)

    def read_now() -> bytes | None:
        data = input.read(READ_SIZE)  # None if one socket is both streams, so that neither blocks.
        return None if data and stream.receive_now(data) else data

    async def write_when_ready(data: bytes) -> None:
        while data := data[output.write(data) or 0 :]:
            await runtime.wait_writable(output.fileno())

    async def read_in_thread() -> bytes:
        data: bytes = await ThreadCall(runtime, _READER, partial(read_some, input)).result()
        return data

    async def write_in_thread(data: bytes) -> None:
        await ThreadCall(runtime, _WRITER, partial(write_all, output, data)).result()

    def on_sigterm() -> None:
        if is_draining or stream.has_input_ended:  # A host that has closed the input sends SIGKILL after SIGTERM.
            start_thread("drain", run_drain_hooks, False)
        if not is_draining:
            stream.stop()

    is_draining = False
    with ExitStack() as stack:
        stack.enter_context(unwinding_on_sigterm(partial(runtime.defer, on_sigterm)))
        receive: Callable[[], Awaitable[bytes]] = read_in_thread
        send = write_in_thread
        if can_poll(input):
            receive = stack.enter_context(runtime.reading(input.fileno(), read_now))
        if can_poll(output):
            stack.callback(set_blocking, output, True)
            set_blocking(output, False)
            send, stream.write_now = write_when_ready, output.write
        async with runtime:
            await stream.serve(receive, send)
        is_draining = True
        await drain_async()
