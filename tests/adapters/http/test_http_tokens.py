"""`Auth.jwt`, and the refusals that ask a client to try again later."""

import asyncio
import base64
import json
import time
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from web_issuer import AUDIENCE, Issuer
from web_memory import asked, through_asgi
from web_site import make_server
from web_wire import GET, call, eventually

from oidc_provider import serving
from sansio_mcp import Catalog, Server, ServerInfo, Tool, ToolResult
from sansio_mcp_adapters.client import HttpError, connect
from sansio_mcp_adapters.http import Auth, Forbidden, Refused
from sansio_mcp_adapters.http._jwt import IssuerKeys
from sansio_mcp_adapters.http.asgi import ASGIApp

WHO = call("who")


class Mirror(Catalog):
    def call_tool(self, request, reporter, context):
        return ToolResult.structured({"caller": request.caller, "context": context})


MIRROR = Server(ServerInfo("mirror", "1"), Mirror(tools=[Tool("who", "Says who calls.", {"type": "object"})]))


@pytest.fixture
def issuer():
    with Issuer() as issuer:
        yield issuer


def bearing(token, ask=WHO):
    return ask.having(authorization=f"Bearer {token}")


def app_of(issuer, **options):
    return ASGIApp(MIRROR, auth=Auth.jwt(issuer.url, audience=AUDIENCE, **options))


def test_the_context_is_the_claims_and_the_caller_is_the_subject(serve, issuer):
    send = serve(MIRROR, auth=Auth.jwt(issuer.url, audience=AUDIENCE))
    for token in issuer.sign(tenant="north"), issuer.sign(None, tenant="north", aud=["another", AUDIENCE]):
        seen = send(bearing(token)).result["structuredContent"]
        assert (seen["caller"], seen["context"]["tenant"]) == ("ada", "north")
    assert send(WHO.having(authorization=f"bearer  {issuer.sign(iat=time.time() + 30)}")).status == 200
    assert issuer.fetches == 1


def test_our_client_shows_the_message_of_a_refusal(issuer):
    with serving(lambda origin: app_of(issuer)) as origin, pytest.raises(HttpError) as caught:
        connect(f"{origin}/mcp", auth=issuer.sign(aud="another"))
    message = json.loads(caught.value.body)["error"]["message"]
    assert "Audience" in message and f"HTTP 401: {message!r} (WWW-Authenticate: Bearer" in str(caught.value)


def test_the_resource_metadata_is_published(serve, issuer):
    send = serve(auth=Auth.jwt(issuer.url, audience="api://tickets", resource=AUDIENCE, scopes=["read"]))
    document = json.loads(send(GET, "/.well-known/oauth-protected-resource/mcp").body)
    assert (document["resource"], document["authorization_servers"]) == (AUDIENCE, [issuer.url])
    refused = send(WHO)
    assert refused.status == 401 and 'Bearer scope="read", resource_metadata=' in refused.headers["www-authenticate"]
    assert issuer.asked == []


BAD_TOKENS = {
    "Audience": lambda issuer: issuer.sign(aud="https://mail.example.com"),
    '"aud"': lambda issuer: issuer.sign(aud=None),
    "issuer": lambda issuer: issuer.sign(iss=issuer.url[:-1]),
    "expired": lambda issuer: issuer.sign(exp=time.time() - 2),
    '"exp"': lambda issuer: issuer.sign(exp=None),
    "invalid": lambda issuer: issuer.sign(exp=[]),
    "not yet valid": lambda issuer: issuer.sign(nbf=time.time() + 600),
    '"sub"': lambda issuer: issuer.sign(sub=None),
    "no subject": lambda issuer: issuer.sign(sub=""),
    "bound to a key": lambda issuer: issuer.sign(cnf={"jkt": "a-thumbprint"}),
    "current key": lambda issuer: issuer.sign(key=issuer.key("a forger's")),
    "not signed by": lambda issuer: issuer.sign("retired"),
    "signed by a": lambda issuer: issuer.sign(key=rsa.generate_private_key(65537, 2048), algorithm="RS256"),
    "by a current": lambda issuer: issuer.sign(key=ec.generate_private_key(ec.SECP384R1()), algorithm="ES384"),
    "must be signed": lambda issuer: issuer.sign(algorithm="none"),
    "not a JWT": lambda issuer: "é.é.é",
    "a JWT": lambda issuer: base64.urlsafe_b64encode(b"[" * 5000).decode().rstrip("=") + "..",
    "one of": lambda issuer: base64.urlsafe_b64encode(b'{"alg":[1]}').decode().rstrip("=") + "..",
}


@pytest.mark.parametrize("cause", BAD_TOKENS)
def test_a_bad_token_gets_401_with_its_cause(issuer, cause):
    refused = through_asgi(app_of(issuer), bearing(BAD_TOKENS[cause](issuer)))
    assert refused.status == 401 and 'error="invalid_token"' in refused.headers["www-authenticate"]
    assert cause in refused.error["message"]


def test_a_published_secret_verifies_nothing(issuer):
    secret = b"published, so anyone can sign with it"
    issuer.pages["/keys"]["keys"].append({"kty": "oct", "kid": "s", "k": base64.urlsafe_b64encode(secret).decode()})
    assert through_asgi(app_of(issuer), bearing(issuer.sign("s", key=secret, algorithm="HS256"))).status == 401


@pytest.mark.parametrize("members", [{"use": "enc"}, {"alg": "ES384"}])
def test_a_key_is_used_only_for_what_it_is_published_for(issuer, members):
    issuer.publish("first", **members)
    assert through_asgi(app_of(issuer), bearing(issuer.sign())).status == 401


@pytest.mark.parametrize("algorithm", ["RS256", "PS512", "EdDSA"])
def test_other_kinds_of_key_work_beside_one_that_is_broken(issuer, algorithm):
    key = ed25519.Ed25519PrivateKey.generate() if algorithm == "EdDSA" else rsa.generate_private_key(65537, 2048)
    published = jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)
    issuer.pages["/keys"]["keys"] += [{"kty": "future"}, {"kty": "RSA", "n": "!", "e": 5}, published]
    assert through_asgi(app_of(issuer), bearing(issuer.sign(None, key=key, algorithm=algorithm))).status == 200


@pytest.mark.parametrize("is_async", [False, True])
def test_the_context_may_be_the_users_own_and_may_refuse(issuer, is_async):
    def tenant(claims):
        if "tenant" not in claims:
            raise Forbidden("No tenant")
        return claims["tenant"]

    async def find_tenant(claims):
        return tenant(claims)

    context, north = find_tenant if is_async else tenant, bearing(issuer.sign(tenant="north"))
    app = app_of(issuer, context=context)
    assert through_asgi(app, north).result["structuredContent"] == {"caller": "ada", "context": "north"}
    assert through_asgi(app, bearing(issuer.sign())).status == 403
    named = app_of(issuer, context=context, identify=str.upper)
    assert through_asgi(named, north).result["structuredContent"]["caller"] == "NORTH"


def test_a_new_key_works_at_once_and_unknown_ones_cause_one_fetch(issuer):
    app = app_of(issuer)
    assert through_asgi(app, bearing(issuer.sign())).status == 200
    issuer.publish("second")
    assert through_asgi(app, bearing(issuer.sign("second"))).status == 200
    assert through_asgi(app, bearing(issuer.sign())).status == 401
    keys = IssuerKeys(issuer.url, None, lambda: next(ticks) / 1000)
    ticks, before = iter(range(10_000)), issuer.fetches
    assert [keys.find(f"unknown {n}") for n in range(200)] == [[]] * 200
    assert issuer.fetches - before == 2  # The first of all, and one for an unknown key.


def test_tokens_that_name_no_key_follow_a_rotation_too(issuer):
    app = app_of(issuer)
    assert through_asgi(app, bearing(issuer.sign(None))).status == 200
    issuer.publish("second")
    assert through_asgi(app, bearing(issuer.sign(None, key=issuer.key("second")))).status == 200
    assert through_asgi(app, bearing(issuer.sign(None))).status == 401


def test_a_new_token_works_although_the_issuers_clock_is_ahead(issuer):
    assert through_asgi(app_of(issuer), bearing(issuer.sign(nbf=time.time() + 50))).status == 200


def test_keys_grow_old_and_outlast_an_outage(issuer, caplog):
    now = [0]
    keys = IssuerKeys(issuer.url, None, lambda: now[0])
    assert keys.find("first")
    issuer.publish("second")
    now[0] = 299
    assert keys.find("first") and issuer.fetches == 1
    now[0] = 301
    assert not keys.find("first") and keys.find("second")
    issuer.pages["/keys"] = 500, {}
    for now[0] in 700, 700.5, 3900:
        assert keys.find("second")
    assert issuer.fetches == 4 and len(caplog.records) == 1
    with pytest.raises(Refused):
        keys.find("third")
    now[0] = 3902
    with pytest.raises(Refused):
        keys.find("second")
    issuer.publish("third")
    now[0] = 3904
    assert keys.find("third")


@pytest.mark.parametrize(
    ("path", "page", "cause"),
    [
        ("/keys", (502, {}), "502"),
        ("/keys", {"keys": [5]}, "AttributeError"),
        ("/keys", {"keys": [], "padding": "x" * 2**20}, "1048576 bytes"),
        ("/keys", (302, {"Location": "ftp://127.0.0.1:1/keys"}), "https URL"),
        ("/.well-known/openid-configuration", {"issuer": "https://other.example"}, "names the issuer"),
        ("/.well-known/openid-configuration", [], "give jwks_url="),
    ],
    ids=range(6),
)
def test_an_issuer_in_trouble_gives_503_and_the_log_has_the_cause(issuer, caplog, path, page, cause):
    issuer.pages[path] = page
    refused = through_asgi(app_of(issuer), bearing(issuer.sign()))
    assert (refused.status, refused.headers["retry-after"]) == (503, "1") and cause in caplog.text


def test_an_issuer_that_is_gone_gives_503(serve):
    with Issuer() as issuer:
        send = serve(MIRROR, auth=Auth.jwt(issuer.url, audience=AUDIENCE))
    assert send(bearing(issuer.sign())).status == 503


def test_keys_at_a_given_url_need_no_metadata_and_no_proxy(issuer, monkeypatch):
    with Issuer() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        issuer.pages["/moved"] = 302, {"Location": "/keys"}
        assert through_asgi(app_of(issuer, jwks_url=f"{issuer.url}/moved"), bearing(issuer.sign())).status == 200
    assert (issuer.asked, proxy.asked) == (["/moved", "/keys"], [])


def test_requests_that_start_together_share_one_fetch(issuer):
    app, ask = app_of(issuer), bearing(issuer.sign())
    with ThreadPoolExecutor(40) as pool:
        assert {each.status for each in pool.map(lambda _: through_asgi(app, ask), range(40))} == {200}
    assert issuer.fetches == 1


def test_a_stalled_issuer_and_a_flood_of_unknown_keys_hold_up_no_known_key(issuer):
    app, good, unknown = app_of(issuer), bearing(issuer.sign()), bearing(issuer.sign("unknown"))

    async def flood():
        assert (await asked(app, good)).status == 200
        issuer.may_answer.clear()
        waiting = [asyncio.create_task(asked(app, unknown)) for _ in range(100)]
        await asyncio.to_thread(eventually, lambda: len(issuer.asked) > 3)
        assert (await asked(app, good)).status == 200
        assert not all(each.done() for each in waiting)
        issuer.may_answer.set()
        return {each.status for each in await asyncio.gather(*waiting)}

    assert asyncio.run(flood()) == {401, 503}


@pytest.mark.parametrize(
    ("issuer", "options", "advice"),
    [
        ("http://login.example.com", {}, "https URL"),
        ("https://login.example.com", {"jwks_url": "file:///keys"}, "https URL"),
        ("https://login.example.com", {"audience": None}, "audience= takes"),
        ("https://login.example.com", {"audience": "tickets"}, "audience is no URL, so give resource= too"),
        ("https://login.example.com", {"context": "sub"}, "context= takes"),
    ],
)
def test_a_mistake_in_the_settings_is_refused_at_once(issuer, options, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        Auth.jwt(issuer, **{"audience": AUDIENCE} | options)


@pytest.mark.parametrize(("status", "seconds", "header"), [(429, 6.2, "7"), (503, 30, "30"), (429, -1, "0")])
def test_a_hook_may_ask_the_client_to_come_back(serve, status, seconds, header):
    def hook(headers):
        raise Refused(status, "Slow\r\ndown", retry_after=seconds)

    refused = serve(make_server(), auth=Auth(hook, str))(call("echo"))
    assert (refused.status, refused.headers["retry-after"]) == (status, header)
    assert refused.error["message"] == "Slow\r\ndown" and "www-authenticate" not in refused.headers


def test_a_refusal_that_is_returned_or_misused_lets_nobody_in(serve):
    assert serve(auth=Auth(lambda headers: Refused, str))(call("echo")).status == 500
    with pytest.raises(ValueError, match="Unauthorized and Forbidden"):
        Refused(401)
    with pytest.raises(ValueError, match="seconds"):
        Refused(429, retry_after="7\r\nset-cookie: a")
