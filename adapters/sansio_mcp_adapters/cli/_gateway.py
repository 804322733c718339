"""The command `gateway`."""

import asyncio
from argparse import Namespace
from collections.abc import Awaitable, Callable
from functools import partial

from .._io.files import claim_standard_streams
from .._io.process import unwinding_on_sigterm
from ..asyncio import serve
from ..gateway import Gateway, read_config
from ._connect import sign_in
from ._terminal import SUCCESS, Failure, relay, relay_logs


def gateway(options: Namespace) -> int:
    try:
        upstreams = read_config(options.config)
        for upstream in upstreams.values():
            if isinstance(upstream.target, str):
                upstream.options["auth"] = sign_in(upstream.options.get("headers") or {})
            else:
                upstream.options["stderr"] = relay
    except (OSError, ValueError, ModuleNotFoundError) as error:
        raise Failure(str(error)) from None
    relay_logs()
    if options.http is not None:
        serve_it: Callable[[Gateway], Awaitable[None]] = partial(_serve_http, options)
    else:
        claim_standard_streams()
        serve_it = _serve_stdio
    asyncio.run(_run(Gateway(upstreams), serve_it))
    return SUCCESS


async def _run(gateway: Gateway, serve_it: Callable[[Gateway], Awaitable[None]]) -> None:
    """SIGTERM stops the upstreams before it ends the process."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task
    with unwinding_on_sigterm(partial(loop.call_soon_threadsafe, task.cancel)):
        async with gateway:
            await serve_it(gateway)


async def _serve_stdio(gateway: Gateway) -> None:
    await serve(gateway.server, changes=gateway.changes, caller="stdio")  # Named, since every call is that one host's.


async def _serve_http(options: Namespace, gateway: Gateway) -> None:
    from ._http import Listener

    # uvicorn ends by raising its signal again. In a task, that cancels this wait, and not the upstreams' stopping.
    await asyncio.create_task(Listener(options).serve(gateway.server, gateway.changes))
