"""TCP clients under Twisted, with tools in its thread pool. Usage: twisted_server.py [PORT]"""

import sys

from twisted.internet import interfaces, protocol, reactor
from zope.interface import implementer

from sansio_mcp import Request
from sansio_mcp_adapters.pump import Pump


@implementer(interfaces.IHalfCloseableProtocol)
class Connection(protocol.Protocol):
    def __init__(self, server, **options):
        self.pump = Pump(server, wake=lambda: reactor.callFromThread(self.turn), **options)

    def connectionMade(self):
        self.transport.registerProducer(self, streaming=True)
        self.timer = reactor.callLater(0, self.turn)

    def dataReceived(self, data=b""):
        self.pump.receive(data)
        self.turn()

    def connectionLost(self, reason=None):
        self.pump.close()
        self.turn()

    def pauseProducing(self):
        """The transport's buffer is full. `turn` sees that in `producerPaused`."""

    def turn(self):
        pump, transport = self.pump, self.transport
        for event in pump.events(reactor.seconds()):
            if isinstance(event, Request):
                reactor.callInThread(pump.run, event)
        while not transport.producerPaused and (data := pump.output()):
            transport.write(data)
            pump.written(len(data))
        transport.resumeProducing() if pump.wants_input else transport.pauseProducing()
        if self.timer.active():
            self.timer.cancel()
        if pump.is_done:
            transport.unregisterProducer()
            transport.loseConnection()
        elif (seconds := pump.seconds_to_wait(reactor.seconds())) is not None:
            self.timer = reactor.callLater(seconds, self.turn)

    readConnectionLost = dataReceived
    writeConnectionLost = stopProducing = connectionLost
    resumeProducing = turn


if __name__ == "__main__":
    from sample_servers import shouter

    factory = protocol.Factory.forProtocol(lambda: Connection(shouter))
    listener = reactor.listenTCP(int(sys.argv[1]) if sys.argv[1:] else 0, factory, interface="127.0.0.1")
    print("Listening on port", listener.getHost().port, flush=True)
    reactor.run()
