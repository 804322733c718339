"""The application that the kit gives an adapter to serve."""

from threading import Event
from time import sleep
from typing import Any

from sansio_mcp import (
    CallTool,
    Catalog,
    InputRequired,
    Limits,
    ListChanged,
    Reporter,
    Request,
    RootsQuestion,
    RpcError,
    Server,
    ServerInfo,
    Tool,
    ToolResult,
)

from .._changes import Changes

IN_FLIGHT = 4
LONGEST_ID = 16 * 1024
FLOOD_REPORTS, FLOOD_REPORT_BYTES = 1024, 16 * 1024


class Specimen(Catalog):
    """Its tools show the kit how far they have come, and wait for it."""

    def __init__(self, *, finds_lists_as_work: bool) -> None:
        names = ("echo", "refuse", "hold", "chatter", "flood", "ask", "count", "announce")
        super().__init__(tools=[Tool(name, "A tool of the contract kit.", {"type": "object"}) for name in names])
        self.server = Server(
            ServerInfo("contract", "1"),
            self,
            capabilities={"tools": {"listChanged": True}},
            limits=Limits(in_flight=IN_FLIGHT, id_length=LONGEST_ID),
            lists=self._find_lists if finds_lists_as_work else None,
        )
        self.changes = Changes()
        self.held: list[CallTool] = []
        self.release = Event()
        self.flooded = 0
        self.report_error: Exception | None = None

    def call_tool(self, request: CallTool, reporter: Reporter, context: Any) -> ToolResult | InputRequired:
        match request.name:
            case "refuse":
                raise RpcError(1, "Refused")
            case "hold" | "chatter":
                self._hold(request, reporter)
            case "count":
                reporter.progress(1)
                reporter.progress(2)
            case "announce":
                self.changes.announce(ListChanged("tools"))
            case "flood":
                for step in range(FLOOD_REPORTS):
                    reporter.progress(step, message="x" * FLOOD_REPORT_BYTES)
                    self.flooded += 1
            case "ask" if not request.answers:
                return InputRequired({"roots": RootsQuestion()})
        return ToolResult.text(request.arguments.get("text", ""))

    def _find_lists(self, request: Request, reporter: Reporter, context: Any) -> Catalog:
        sleep(0.02)  # So that a loop that runs this elsewhere has run out of events by the time that it ends.
        return self

    def _hold(self, request: CallTool, reporter: Reporter) -> None:
        self.held.append(request)
        try:
            reporter.progress(step := 1)
            # Not `release.wait(seconds)`: gevent can lose one waiter for good when another times out or is killed.
            while not reporter.cancelled and not self.release.is_set():
                sleep(0.005)
                if request.name == "chatter":
                    reporter.progress(step := step + 1)
            reporter.progress(step + 1)
        except Exception as error:
            self.report_error = error
