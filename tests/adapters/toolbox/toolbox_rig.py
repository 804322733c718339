"""One function, served."""

from sansio_mcp import Server, ServerInfo
from sansio_mcp.testing import Client
from sansio_mcp_adapters.toolbox import Toolbox

INFO = ServerInfo("shop", "1")


def client_of(box, **options):
    return Client(Server(INFO, box), **options)


class Served:
    """A function as a tool. `take` makes one that has a single parameter, `value`, and remembers what it got."""

    def __init__(self, function):
        box = Toolbox()
        box.tool(function, name="tool")
        self.client = client_of(box)
        (self.tool,) = self.client.list_tools()
        self.properties = self.tool.input_schema["properties"]

    @classmethod
    def take(cls, annotation, *default):
        def take(value):
            served.got = value

        take.__annotations__, take.__defaults__ = {"value": annotation}, default
        served = cls(take)
        return served

    def call(self, **arguments):
        return self.client.call_tool("tool", arguments)

    def text(self, **arguments):
        result = self.call(**arguments)
        assert not result.is_error, result.joined_text
        return result.joined_text

    def read(self, value):
        self.text(value=value)
        return self.got

    def refusal(self, **arguments):
        result = self.call(**arguments)
        assert result.is_error
        return result.joined_text
