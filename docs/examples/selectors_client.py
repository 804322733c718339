"""Lists the tools of several servers at once, on one thread, with `selectors` and the bare client engine.

Usage: selectors_client.py "python clock.py" "python notes.py"
"""

import os
import selectors
import shlex
import subprocess
import sys
import time

from sansio_mcp.client import Call, Fault, Finished, Outgoing, Protocol


class Child:
    """One server, on the standard input and output of a child process."""

    def __init__(self, command, selector):
        self.command, self.selector = command, selector
        self.process = subprocess.Popen(shlex.split(command), stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.protocol = Protocol()
        self.unsent = bytearray()
        self.done = False
        os.set_blocking(self.process.stdin.fileno(), False)
        selector.register(self.process.stdout, selectors.EVENT_READ, self.read)
        self.protocol.start(Call.list_tools())

    def read(self):
        self.protocol.receive_bytes(self.process.stdout.read(64 * 1024))  # b"" says that the server has gone.

    def write(self):
        try:
            del self.unsent[: self.process.stdin.write(self.unsent) or 0]
        except BrokenPipeError:
            self.unsent.clear()
        if not self.unsent:
            self.selector.unregister(self.process.stdin)

    def take_events(self):
        for event in self.protocol.events(time.monotonic()):
            match event:
                case Outgoing():
                    if not self.unsent:
                        self.selector.register(self.process.stdin, selectors.EVENT_WRITE, self.write)
                    self.unsent += self.protocol.send(event)
                case Fault():
                    print(event.reason, file=sys.stderr)
                case Finished():
                    print(f"{self.command}:", event.error or " ".join(tool.name for tool in event.value))
                    self.done = True
        if self.done:
            self.close()

    def close(self):
        self.selector.unregister(self.process.stdout)
        if self.unsent:
            self.selector.unregister(self.process.stdin)
        with self.process:  # Closes the pipes and reaps the child.
            self.process.kill()


def main(commands):
    selector = selectors.DefaultSelector()
    children = [Child(command, selector) for command in commands]
    while True:
        for child in children:
            child.take_events()
        if not (children := [child for child in children if not child.done]):
            return
        deadline = min(child.protocol.deadline for child in children)
        for key, _ in selector.select(deadline - time.monotonic()):
            key.data()


if __name__ == "__main__":
    main(sys.argv[1:])
