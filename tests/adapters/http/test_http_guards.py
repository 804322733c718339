"""No guard fails open, challenges follow their standards, and an `Exchange` keeps its order."""

import json
from urllib.parse import unquote

import pytest
from attrs import evolve
from web_memory import Gateway, body_of, from_asgi, scope_of, through_asgi, through_rules, through_wsgi
from web_site import AUTH, MAX_BODY, make_server
from web_wire import GET, HANDSHAKE, LISTEN, MODERN, call, initialize

from sansio_mcp import LocalProtocolError
from sansio_mcp_adapters import Changes
from sansio_mcp_adapters.http import Auth, Forbidden, Sessions, Unauthorized
from sansio_mcp_adapters.http.asgi import ASGIApp
from sansio_mcp_adapters.http.rules import Answered, Endpoint, Exchange
from sansio_mcp_adapters.http.wsgi import WSGIApp

ECHO = call("echo", "hi")
METADATA = "/.well-known/oauth-protected-resource"


def test_header_names_may_have_any_case():
    def send(ask):
        shouted = ask._replace(headers={name.upper(): value for name, value in ask.headers.items()})
        return through_rules(Endpoint(make_server(), hosts=["a.example"]), shouted)

    ask = ECHO.having(host="a.example")
    assert send(ask).text == "hi"
    assert send(ask.having(origin="https://other.example")).status == 403
    assert send(ask.having(mcp_name="other")).refusal == (400, -32020)


def test_a_second_spelling_of_a_header_hides_nothing():
    ask = ECHO._replace(headers={"Origin": "https://other.example"} | ECHO.headers | {"origin": "http://localhost"})
    assert through_rules(Endpoint(make_server()), ask).status == 403


def test_headers_of_bytes_are_not_overlooked():
    with pytest.raises(TypeError, match="expected str"):
        Exchange(Endpoint(make_server()), "POST", "/mcp", {b"origin": b"https://other.example"})


@pytest.mark.parametrize(
    ("listed", "origin", "status"),
    [
        ("https://a.example:443", "https://a.example", 200),
        ("https://a.example", "https://a.example:443", 200),
        ("http://a.example:80", "http://a.example", 200),
        ("https://a.example:80", "https://a.example", 403),
        ("https://a.example", "https://a.example:8443", 403),
    ],
)
def test_a_default_port_may_be_left_out_of_an_origin(serve, listed, origin, status):
    seen = serve(origins=[listed])(ECHO.having(origin=origin))
    assert seen.status == status
    assert seen.headers.get("access-control-allow-origin") == (origin if status == 200 else None)


def test_a_default_port_may_be_left_out_of_a_host(serve):
    send = serve(hosts=["a.example:443"])
    assert [send(ECHO.having(host=host)).status for host in ("a.example", "a.example:8443")] == [200, 403]


@pytest.mark.anyio
async def test_split_cookies_are_joined_as_cookies():
    ask = call("whoami")
    scope = scope_of(ask)
    scope["headers"] += [(b"cookie", b"a=1"), (b"Cookie", b"b=2")]
    app = ASGIApp(make_server(), auth=Auth(lambda headers: headers["cookie"], str))
    assert from_asgi(await Gateway(body_of(ask)).run(app, scope)).text == "a=1; b=2"


@pytest.mark.parametrize(("size", "status"), [(2**53 - 1, 200), (1 - 2**53, 200), (2**53, 400), (-(2**53), 400)])
def test_a_mirrored_integer_stays_in_the_safe_range(send, size, status):
    assert send(call("route", arguments={"page": {"size": size}}).having(mcp_param_size=str(size))).status == status


def test_an_integer_that_no_header_mirrors_may_be_large(send):
    assert send(call("route", revision=HANDSHAKE, arguments={"page": {"size": 2**60}})).status == 200


# Who is calling


def unfinished_hooks():
    async def never_awaited(headers):
        raise Unauthorized

    def generator(headers):
        raise Unauthorized
        yield

    return [never_awaited, generator, lambda headers: Unauthorized]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("hook", unfinished_hooks())
def test_a_hook_whose_checks_did_not_run_lets_nobody_in(hook, caplog):
    assert through_rules(Endpoint(make_server(), auth=Auth(hook, str)), ECHO).status == 500
    assert "The hook returned" in caplog.text


def test_a_refusal_that_names_no_scope_asks_for_none(serve):
    def suspended(headers):
        raise Forbidden("This account is suspended")

    seen = serve(auth=evolve(AUTH, authenticate=suspended))(ECHO.having(authorization="Bearer ada"))
    assert seen.status == 403
    assert seen.headers["www-authenticate"] == f'Bearer resource_metadata="https://notes.example{METADATA}/mcp"'


@pytest.mark.parametrize(
    ("credentials", "is_token"), [("Basic YTpi", False), ("Bearers x", False), ("", False), ("bEARER x", True)]
)
def test_only_a_bearer_token_can_be_an_invalid_one(serve, credentials, is_token):
    seen = serve(auth=AUTH)(ECHO.having(authorization=credentials))
    assert (seen.status, "invalid_token" in seen.headers["www-authenticate"]) == (401, is_token)


@pytest.mark.parametrize("encoding", [None, "utf-8", "latin-1"])
def test_the_advertised_metadata_is_found_however_its_path_is_handed_over(serve, encoding):
    send = serve(auth=evolve(AUTH, resource="https://notes.example/caf%C3%A9%20x/mcp"))
    path = send(ECHO).headers["www-authenticate"].partition('"https://notes.example')[2].rstrip('"')
    seen = send(GET, unquote(path, encoding) if encoding else path)
    assert json.loads(seen.body)["resource"] == "https://notes.example/caf%C3%A9%20x/mcp"
    assert seen.headers["vary"] == "Origin"


# A body past the cap


@pytest.mark.parametrize("is_first", [True, False])
def test_an_oversize_body_is_refused_under_its_own_id(is_first):
    message = json.loads(call("echo", "x" * MAX_BODY).body)
    del message["id"]
    body = json.dumps({"id": 7} | message if is_first else message | {"id": 7}).encode()
    ask = ECHO._replace(body=body)
    for seen in [
        through_rules(Endpoint(make_server()), ask),
        through_asgi(ASGIApp(make_server()), ask),
        through_asgi(ASGIApp(make_server()), ask.having(content_length=str(len(body)))),
        through_wsgi(WSGIApp(make_server()), ask, CONTENT_LENGTH="", **{"wsgi.input_terminated": True}),
    ]:
        assert (seen.refusal, seen.messages[0]["id"]) == ((413, -32700), 7)


@pytest.mark.anyio
@pytest.mark.parametrize(("expect", "id", "unread"), [(None, 1, 1), ("100-continue", None, 2)])
async def test_of_a_body_declared_too_large_only_the_first_piece_is_read(expect, id, unread):
    ask = call("echo", "x" * 1000).having(content_length=str(MAX_BODY + 1), expect=expect)
    piece = {"type": "http.request", "body": ask.body[:500], "more_body": True}
    gateway = Gateway(piece, piece)
    seen = from_asgi(await gateway.run(ASGIApp(make_server()), scope_of(ask)))
    assert (seen.status, seen.messages[0].get("id"), len(gateway.unread)) == (413, id, unread)


# Where there can be no stream


def test_a_platform_that_cannot_stream_sends_every_answer_whole(serve):
    send = serve(can_stream=False)
    seen = send(call("count", "hi", progress=True))
    assert (seen.text, seen.is_stream) == ("hi", False)
    assert send(call("count", "hi", progress=True).having(accept="text/event-stream")).text == "hi"
    refused = send(LISTEN)
    assert refused.refusal == (404, -32601) and "cannot keep a stream open" in refused.error["message"]


def test_nor_does_it_open_a_sessions_stream():
    endpoint = Endpoint(make_server(), sessions=Sessions(), changes=Changes(), can_stream=False)
    id = through_rules(endpoint, initialize()).headers["mcp-session-id"]
    assert through_rules(endpoint, GET.having(mcp_session_id=id)).status == 405


def test_a_binding_that_answers_in_one_piece_ends_a_subscription_with_its_result():
    exchange = made(LISTEN, "admit", "receive")
    protocol = exchange.start()
    [reply] = protocol.events()
    response = exchange.respond(protocol.send_messages(reply), reply, is_last=True)
    assert response.body.count(b"event: message") == 2 and b'"resultType":"complete"' in response.body


# Order

STEPS = {
    "admit": lambda exchange, ask: exchange.admit(None),
    "deny": lambda exchange, ask: exchange.deny(Unauthorized()),
    "receive": lambda exchange, ask: exchange.receive(ask.body),
    "refuse_body": lambda exchange, ask: exchange.refuse_body(400, "no"),
    "start": lambda exchange, ask: exchange.start(),
    "listen": lambda exchange, ask: exchange.listen(print, lambda: None),
    "respond": lambda exchange, ask: exchange.respond([b"{}"], None, is_last=False),
    "respond_early": lambda exchange, ask: exchange.respond_early(),
    "frame": lambda exchange, ask: exchange.frame([]),
    "client_left": lambda exchange, ask: exchange.client_left(),
    "close": lambda exchange, ask: exchange.close(),
}


def made(ask, *steps):
    exchange = Exchange(Endpoint(make_server()), ask.method, "/mcp", ask.headers)
    for step in steps:
        STEPS[step](exchange, ask)
    return exchange


@pytest.mark.parametrize(
    ("order", "advice"),
    [
        ("receive", r"call admit\(\) first"),
        ("start", r"call admit\(\) first"),
        ("admit admit", r"call receive\(\)"),
        ("admit respond", r"then start\(\)"),
        ("admit frame", r"then start\(\)"),
        ("admit listen", r"then start\(\)"),
        ("admit start receive", "has started"),
        ("admit start start", "has started"),
        ("admit start deny", "has started"),
        ("admit start respond respond", "has given its response"),
        ("admit start respond respond_early", "has given its response"),
        ("admit start close listen", "is closed"),
        ("close admit", "is closed"),
    ],
)
def test_a_call_out_of_order_says_so(order, advice):
    *before, last = order.split()
    exchange = made(ECHO, *before)
    with pytest.raises(LocalProtocolError, match=rf"{last}\(\) is out of order.*{advice}"):
        STEPS[last](exchange, ECHO)


def test_a_binding_that_swallows_a_refusal_gets_no_further():
    exchange = made(ECHO.having(content_type="text/plain"))
    with pytest.raises(Answered):
        exchange.admit(None)
    with pytest.raises(LocalProtocolError, match="was refused"):
        exchange.start()


@pytest.mark.parametrize(
    "order",
    ["client_left close close", "admit receive start frame respond listen close frame client_left close"],
)
def test_endings_may_come_at_any_time(order):
    assert made(call("echo", revision=MODERN), *order.split()).is_over
