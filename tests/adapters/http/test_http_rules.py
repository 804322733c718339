"""The rules, in memory: alone, and as each app drives them."""

import json
import sys
from base64 import b64encode

import pytest
from attrs import evolve
from web_site import AUTH, MAX_BODY, NOTE, SECRET, TOOLS, Site, make_server
from web_wire import (
    DELETE,
    ERAS,
    GET,
    HANDSHAKE,
    LISTEN,
    META,
    MODERN,
    Ask,
    call,
    initialize,
    notification,
    post,
    request,
    retry,
)

from sansio_mcp import ToolResult
from sansio_mcp_adapters import Changes
from sansio_mcp_adapters.http import Auth, Forbidden, Sessions, Unauthorized
from sansio_mcp_adapters.http.asgi import ASGIApp

ECHO = call("echo", "hi")
METADATA = "/.well-known/oauth-protected-resource"


def encoded(text):
    return f"=?base64?{b64encode(text.encode()).decode()}?="


# JSON or a stream


@pytest.mark.parametrize("revision", ERAS)
def test_a_lone_reply_is_plain_json_even_if_progress_was_asked_for(send, revision):
    seen = send(call("echo", "é", revision, progress=True))
    assert (seen.text, seen.is_stream) == ("é", False)
    assert seen.headers["content-length"] == str(len(seen.body))
    assert "mcp-session-id" not in seen.headers


@pytest.mark.parametrize("revision", ERAS)
def test_reports_make_a_stream_whose_framing_no_text_can_break(send, revision):
    text = "a\n\ndata: b\r\r\u2028: c"
    seen = send(call("count", text, revision, progress=True))
    assert [each["params"]["message"] for each in seen.messages[:-1]] == [text] * 3
    assert seen.text == text
    assert b"\r" not in seen.body
    assert (seen.headers["x-accel-buffering"], seen.headers["cache-control"]) == ("no", "no-cache")


@pytest.mark.parametrize(
    ("accept", "takes_json", "takes_events"),
    [
        (None, True, True),
        ("", True, True),
        ("*/*", True, True),
        ("application/json", True, False),
        ("Application/*;q=0.1", True, False),
        ("text/event-stream", False, True),
        ("*/*, application/json; q=0", False, True),
        ("*/*, text/*;q=0.0", True, False),
    ],
)
def test_the_answer_has_a_form_that_the_client_takes(send, accept, takes_json, takes_events):
    plain, reporting = send(ECHO.having(accept=accept)), send(call("count", "hi", progress=True).having(accept=accept))
    assert plain.text == reporting.text == "hi"
    assert (plain.is_stream, reporting.is_stream) == (not takes_json, takes_events)


def test_406_is_for_a_client_that_takes_nothing_of_use(send):
    assert send(ECHO.having(accept="text/html")).refusal == (406, -32600)
    assert send(LISTEN.having(accept="application/json")).refusal == (406, -32600)


def test_a_subscription_to_nothing_is_acknowledged_and_closed(send):
    seen = send(request("subscriptions/listen", notifications={"promptsListChanged": True}))
    assert seen.messages[0]["method"] == "notifications/subscriptions/acknowledged"
    assert seen.result["resultType"] == "complete"


@pytest.mark.parametrize(
    "ask",
    [notification("initialized"), notification("unknown", MODERN), post({"jsonrpc": "2.0", "id": 9, "result": {}})],
)
def test_what_is_no_request_gets_an_empty_202(send, ask):
    seen = send(ask)
    assert (seen.status, seen.body) == (202, b"")


def test_a_batch_is_served_only_in_its_revision(send):
    batch = [{"jsonrpc": "2.0", "id": 1, "method": "ping"}, 7]
    seen = send(post(batch, "2025-03-26"))
    assert (seen.status, [each["id"] for each in seen.messages[0]]) == (200, [1, None])
    assert send(post(batch, HANDSHAKE)).refusal == (400, -32600)


# The head


def test_the_content_type_must_be_json(send):
    assert send(ECHO.having(content_type="APPLICATION/json;charset=UTF-8")).text == "hi"
    for wrong in ("text/plain", "application/jsonp", None):
        assert send(ECHO.having(content_type=wrong)).refusal == (415, -32600)
    assert send(ECHO.having(content_encoding="gzip")).refusal == (415, -32600)


@pytest.mark.parametrize("path", ["/mcp", "/mcp/", "/"])
def test_any_path_is_served(send, path):
    assert send(ECHO, path).text == "hi"


@pytest.mark.parametrize("ask", [GET, DELETE, GET.having(mcp_session_id="x"), ECHO._replace(method="PUT")])
def test_other_methods_get_405(send, ask):
    seen = send(ask)
    assert (seen.refusal, seen.headers["allow"]) == ((405, -32600), "POST, OPTIONS")


def test_head_gets_no_body(send):
    seen = send(Ask({}, method="HEAD"))
    assert (seen.status, seen.body) == (405, b"")


def test_without_sessions_a_session_id_is_ignored(send):
    seen = send(call("echo", "hi", HANDSHAKE).having(mcp_session_id="x", last_event_id="3"))
    assert (seen.text, seen.headers.get("mcp-session-id")) == ("hi", None)


@pytest.mark.parametrize("origin", ["http://localhost:3000", "https://127.0.0.1", "http://[::1]:80"])
def test_a_loopback_origin_passes(send, origin):
    seen = send(ECHO.having(origin=origin, host="behind.proxy.example"))
    assert (seen.text, seen.headers["access-control-allow-origin"]) == ("hi", origin)


@pytest.mark.parametrize(
    "origin", ["https://a.example", "null", "", "http://localhost.a.example", "http://localhost\r\nx: y"]
)
@pytest.mark.parametrize("method", ["POST", "OPTIONS"])
def test_another_origin_gets_403_naming_the_setting(send, origin, method):
    seen = send(ECHO.having(origin=origin)._replace(method=method))
    assert seen.status == 403 and "origins=" in seen.error["message"]
    assert "access-control-allow-origin" not in seen.headers


def test_one_list_of_origins_drives_cors(serve):
    send = serve(origins=["https://App.example"], auth=AUTH)
    page = {"origin": "https://app.example"}
    preflight = send(Ask(page | {"access-control-request-headers": "x-mine"}, method="OPTIONS"))
    assert (preflight.status, preflight.headers["access-control-allow-origin"]) == (204, page["origin"])
    assert "Authorization" in preflight.headers["access-control-allow-headers"]
    assert "x-mine" not in str(preflight.headers)
    refused = send(ECHO.having(**page))
    assert refused.status == 401 and "WWW-Authenticate" in refused.headers["access-control-expose-headers"]
    assert send(ECHO.having(origin="http://localhost")).status == 403


def test_a_list_of_hosts_is_an_option(serve):
    send = serve(hosts=["a.example", "b.example:8000", "[::1]"])
    hosts = ["A.example:443", "b.example:8000", "[::1]:80", "b.example", "c.example"]
    assert [send(ECHO.having(host=host)).status for host in hosts] == [200, 200, 200, 403, 403]
    assert "hosts=" in send(ECHO.having(host="c.example")).error["message"]


@pytest.mark.parametrize("declared", [False, True])
def test_the_body_is_capped(send, declared):
    def padded(size):
        return ECHO._replace(body=ECHO.body.ljust(size)).having(content_length=str(size) if declared else None)

    assert send(padded(MAX_BODY)).text == "hi"
    seen = send(padded(MAX_BODY + 1))
    assert seen.refusal == (413, -32700) and str(MAX_BODY) in seen.error["message"]


# Revisions


def test_initialize_negotiates_by_its_body_whatever_the_header(send):
    assert send(initialize().having(mcp_protocol_version="2099-01-01")).result["protocolVersion"] == HANDSHAKE
    assert send(request("initialize", MODERN)).refusal == (404, -32601)


@pytest.mark.parametrize("ask", [request("tools/list", "2099-01-01"), notification("initialized", "2099-01-01")])
def test_an_unknown_revision_gets_400_and_the_list(serve, ask):
    seen = serve(make_server(revisions=ERAS))(ask)
    assert seen.refusal == (400, -32022)
    assert seen.error["data"] == {"supported": ERAS, "requested": "2099-01-01"}


@pytest.mark.parametrize("ask", [ECHO, request("server/discover"), notification("unknown", MODERN)])
def test_a_server_of_one_handshake_revision_lets_a_modern_client_fall_back(serve, ask):
    assert serve(make_server(revisions=[HANDSHAKE]))(ask).refusal == (400, -32600)


def test_a_modern_server_tells_an_old_client_what_it_speaks(serve):
    seen = serve(make_server(revisions=[MODERN]))(initialize())
    assert (seen.refusal, seen.error["data"]["supported"]) == ((400, -32022), [MODERN])


@pytest.mark.parametrize(
    ("revisions", "assumed"),
    [(["2024-11-05", "2025-03-26", HANDSHAKE], "2025-03-26"), ([HANDSHAKE, "2025-11-25", MODERN], HANDSHAKE)],
)
def test_no_header_means_the_oldest_revision_that_has_this_transport(serve, revisions, assumed):
    class Revision(Site):
        def call_tool(self, request, reporter, context):
            return ToolResult.text(request.revision)

    assert serve(make_server(Revision, revisions=revisions))(call("echo", revision=None)).text == assumed


@pytest.mark.parametrize(
    ("ask", "refusal"),
    [
        (post(b"", MODERN), (400, -32700)),
        (post(b"{", HANDSHAKE), (400, -32700)),
        (post({"id": 1}, HANDSHAKE), (400, -32600)),
        (request("nothing", MODERN), (404, -32601)),
        (request("nothing", HANDSHAKE), (200, -32601)),
        (call("nothing"), (400, -32602)),
        (call("nothing", revision=HANDSHAKE), (200, -32602)),
        (request("resources/read", HANDSHAKE, uri="a:b"), (200, -32002)),
        (request("tools/list", HANDSHAKE).having(mcp_protocol_version=MODERN), (400, -32602)),
        (request("tools/list", None, meta={f"{META}protocolVersion": MODERN}), (400, -32602)),
        (request("tools/call", name="interview", meta={f"{META}clientCapabilities": {}}), (400, -32021)),
        (call("fail", "error"), (200, -32603)),
    ],
)
def test_each_error_has_its_status(send, ask, refusal):
    assert send(ask).refusal == refusal


def test_an_unknown_id_is_null_or_absent_as_the_revision_says(send):
    for body, type in (b"{", "application/json"), (b"{}", "text/plain"):
        assert send(post(body, HANDSHAKE).having(content_type=type)).messages[0]["id"] is None
        assert "id" not in send(post(body, "2025-11-25").having(content_type=type)).messages[0]


def test_a_question_with_no_way_back_fails_at_once_saying_why(send):
    assert "sessions" in send(call("interview", revision=HANDSHAKE)).error["message"]


# Headers that mirror the body


@pytest.mark.parametrize(
    ("ask", "named"),
    [
        (ECHO.having(mcp_protocol_version=None), "MCP-Protocol-Version"),
        (ECHO.having(mcp_protocol_version=HANDSHAKE), "revision"),
        (ECHO.having(mcp_method=None), "Mcp-Method"),
        (ECHO.having(mcp_method="Tools/Call"), "Mcp-Method"),
        (ECHO.having(mcp_method=encoded("tools/call")), "Mcp-Method"),
        (ECHO.having(mcp_name=None), "Mcp-Name"),
        (ECHO.having(mcp_name="echo,echo"), "Mcp-Name"),
        (ECHO.having(mcp_name="=?base64?ZWNobw?="), "Mcp-Name"),
        (request("prompts/get", name="greet").having(mcp_name="other"), "Mcp-Name"),
        (request("resources/read", uri=NOTE).having(mcp_name="notes://other"), "Mcp-Name"),
        (call("route", arguments={"region": "eu"}), "Mcp-Param-Region"),
        (call("route", arguments={"region": "eu"}).having(mcp_param_region="us"), "Mcp-Param-Region"),
        (call("route", arguments={"region": "é"}).having(mcp_param_region="é"), "Mcp-Param-Region"),
        (call("route", arguments={"region": "7"}).having(mcp_param_region="07"), "Mcp-Param-Region"),
        (call("route", arguments={}).having(mcp_param_region="eu"), "Mcp-Param-Region"),
        (call("route", arguments={"dry": True}).having(mcp_param_dry="1"), "Mcp-Param-Dry"),
        (call("route", arguments={"page": {"size": 42}}).having(mcp_param_size="42.5"), "Mcp-Param-Size"),
    ],
)
def test_a_header_that_differs_from_the_body_is_refused_by_name(send, ask, named):
    seen = send(ask)
    assert (seen.refusal, seen.messages[0]["id"]) == ((400, -32020), 1)
    assert named in seen.error["message"]


@pytest.mark.parametrize(
    ("arguments", "headers"),
    [
        ({"region": "eu"}, {"mcp_param_region": " eu\t", "mcp_name": encoded("route")}),
        ({"region": " é\n"}, {"mcp_param_region": encoded(" é\n")}),
        ({"region": ""}, {"mcp_param_region": ""}),
        ({"dry": False, "page": {"size": -42}}, {"mcp_param_dry": "false", "mcp_param_size": "-42.0"}),
        ({"page": {}}, {"mcp_param_unknown": "é"}),
    ],
)
def test_a_header_that_says_what_the_body_does_passes(send, arguments, headers):
    assert not send(call("route", arguments=arguments).having(**headers)).result.get("isError")


def test_a_null_argument_needs_no_header(send):
    assert send(call("route", arguments={"region": None})).status == 200


def test_a_handshake_client_need_not_mirror_but_may_not_mislead(send):
    ask = call("route", "", HANDSHAKE, arguments={"region": "eu"})
    assert send(ask).status == 200
    assert send(ask.having(mcp_name="echo")).refusal == (400, -32600)


# Who is calling


def test_the_hook_gives_the_context(serve):
    assert serve(auth=AUTH)(call("whoami").having(authorization="Bearer ada")).text == "ada"
    assert serve()(call("whoami")).text == "None"


@pytest.mark.parametrize(
    ("token", "status", "parameters"),
    [
        (None, 401, 'scope="notes:read"'),
        ('Bearer x", a="b', 401, 'error="invalid_token", scope="notes:read"'),
        ("Bearer guest", 403, 'error="insufficient_scope", scope="notes:read notes:write"'),
    ],
)
def test_a_refused_caller_is_challenged(serve, token, status, parameters):
    seen = serve(auth=AUTH)(ECHO.having(authorization=token))
    assert seen.refusal == (status, -32600)
    pointer = f'resource_metadata="https://notes.example{METADATA}/mcp"'
    assert seen.headers["www-authenticate"] == f"Bearer {parameters}, {pointer}"


def test_without_oauth_there_is_a_plain_challenge_and_no_metadata(serve):
    send = serve(auth=Auth(AUTH.authenticate, str))
    assert send(ECHO).headers["www-authenticate"] == 'Bearer realm="mcp"'
    assert send(GET, METADATA).status == 404


@pytest.mark.parametrize("path", [METADATA, f"{METADATA}/mcp"])
def test_the_metadata_needs_no_token(serve, path):
    send = serve(auth=AUTH)
    assert json.loads(send(GET, path).body) == {
        "resource": "https://notes.example/mcp",
        "authorization_servers": ["https://login.example"],
        "bearer_methods_supported": ["header"],
        "scopes_supported": ["notes:read"],
    }
    assert send(Ask({}, method="HEAD"), path)[::2] == (200, b"")
    assert send(GET, "/.well-known/oauth-authorization-server").status == 404


@pytest.mark.parametrize(
    ("token", "identify", "choose"),
    [
        ("error", str, None),
        ("exit", str, None),
        ("base", str, None),
        ("ada", len, None),
        ("ada", str, lambda context: None),
        ("ada", str, lambda context: {}[SECRET]),
        ("ada", str, lambda context: sys.exit(SECRET)),
    ],
)
def test_a_failure_in_admitting_refuses_the_request_and_frees_its_place(serve, caplog, token, identify, choose):
    send = serve(choose, auth=Auth(AUTH.authenticate, identify), max_requests=1)
    for _ in range(2):
        seen = send(ECHO.having(authorization=token))
        assert (seen.status, seen.error) == (500, {"code": -32603, "message": "Internal error"})
    assert [bool(record.exc_info) for record in caplog.records] == [True, True]


@pytest.mark.parametrize("returned", [None, False, True, Unauthorized("No")])
def test_a_hook_that_returns_its_verdict_lets_nobody_in(serve, caplog, returned):
    assert serve(auth=Auth(lambda headers: returned, str))(ECHO).status == 500
    assert "or raise Unauthorized to refuse" in caplog.text


def test_a_hook_finds_a_header_in_any_case(serve):
    def hook(headers):
        assert len(headers) == len(dict(headers)) and "X-Absent" not in headers
        return headers["Authorization"]

    assert serve(auth=Auth(hook, str))(call("whoami").having(authorization="Bearer Ada")).text == "Bearer Ada"


def test_each_caller_has_only_their_own_tools(serve):
    servers = {"ada": make_server(), "bob": evolve(make_server(), application=Site(tools=TOOLS[:1]))}
    send = serve(servers.get, auth=AUTH)
    assert [tool["name"] for tool in send(request("tools/list").having(authorization="bob")).result["tools"]] == [
        "echo"
    ]
    assert send(call("whoami").having(authorization="bob")).refusal == (400, -32602)
    assert send(call("whoami").having(authorization="ada")).text == "ada"


def test_sealed_state_is_bound_to_the_caller_and_not_the_token(serve):
    send = serve(auth=AUTH)
    again = retry(send(call("interview").having(authorization="ada")), "one")
    assert send(again.having(authorization="bob")).refusal == (400, -32602)
    assert send(again.having(authorization="ada-renewed")).result["resultType"] == "input_required"


# A programmer's mistakes


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"origin": []}, "origins"),
        ({"origins": "https://a.example"}, "a list like"),
        ({"origins": ["*"]}, "wildcard"),
        ({"origins": ["https://a.example/"]}, "no path"),
        ({"hosts": ["https://a.example"]}, "a list like"),
        ({"keep_alive": 0}, "above zero"),
        ({"keep_alive": float("inf")}, "finite"),
        ({"max_requests": None}, "max_requests must be"),
        ({"auth": AUTH.authenticate}, r"Auth\(\.\.\.\)"),
        ({"changes": Changes}, r"Changes\(\.\.\.\)"),
    ],
)
def test_a_wrong_setting_is_refused_at_the_start(serve, settings, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        serve(**settings)


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: ASGIApp(Site()), "Give a Server"),
        (lambda: ASGIApp(make_server(), sessions=True), r"Sessions\(\.\.\.\)"),
        (lambda: ASGIApp(make_server(), stall_timeout=0), "stall_timeout"),
        (lambda: Sessions(idle_seconds=-1), "above zero"),
        (lambda: Auth(str, "sub"), "two functions"),
        (lambda: Auth(str, str, resource="https://a.example"), "both"),
        (lambda: evolve(AUTH, resource="a.example/mcp"), "a URL like"),
        (lambda: Forbidden(scopes=['a"\r\n']), "no space, quote"),
    ],
)
def test_a_wrong_value_is_refused_where_it_is_made(make, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        make()
