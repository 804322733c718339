from mcpatom import Server

server = Server("echo")


@server.tool
def echo(text: str) -> str:
    """Returns its text."""
    return text


server.serve_stdio()
