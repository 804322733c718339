"""TCP clients under gevent, with a greenlet for each call. Usage: gevent_server.py [PORT]"""

import sys
from time import monotonic

from gevent import monkey, spawn
from gevent.event import Event
from gevent.pool import Group
from gevent.server import StreamServer

from sansio_mcp import Request
from sansio_mcp_adapters.pump import Pump


def converse(server, connection, **options):
    news, movers, jobs = Event(), Group(), {}
    pump = Pump(server, wake=news.set, **options)

    def move(bytes_one_way):
        try:
            bytes_one_way()
        except OSError:
            pump.close()
        news.set()

    def work(request):
        try:
            pump.run(request)
        finally:
            del jobs[request]

    reader = writer = None  # A greenlet is true until it has ended.
    while True:
        news.clear()
        for event in pump.events(monotonic()):
            if isinstance(event, Request):
                jobs[event] = spawn(work, event)
            else:
                spawn(jobs[event.request].kill)  # In its turn: a greenlet that is killed unstarted would not finish.
        if pump.wants_input and not reader:
            reader = movers.spawn(move, lambda: pump.receive(connection.recv(64 * 1024)))
        if pump.output() and not writer:
            writer = movers.spawn(move, lambda: pump.written(connection.send(pump.output())))
        if pump.is_done:
            return movers.kill()
        news.wait(pump.seconds_to_wait(monotonic()))


if __name__ == "__main__":
    monkey.patch_all()  # So that a tool that waits lets the others run.
    from sample_servers import shouter

    address = "127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 0
    listener = StreamServer(address, lambda connection, _: converse(shouter, connection))
    listener.start()
    print("Listening on port", listener.server_port, flush=True)
    listener.serve_forever()
