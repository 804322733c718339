"""Resources, templates, prompts, completion and pages."""

from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conversation import ANYTHING, MODERN, answers_to, call, error_of, events_of, initialize, request, server_of
from sansio_mcp import (
    ALL_REVISIONS,
    Application,
    Catalog,
    Completions,
    InputRequired,
    Limits,
    Prompt,
    PromptArgument,
    PromptMessage,
    PromptResult,
    Protocol,
    ReadResource,
    Resource,
    ResourceNotFound,
    ResourceResult,
    ResourceTemplate,
    RpcError,
    Tool,
    ToolError,
)
from sansio_mcp.testing import Client

GREET = Prompt("greet", arguments=[PromptArgument("name", required=True), PromptArgument("tone")])


class Library(Catalog):
    def __init__(self, completions=None):
        resources = [Resource("note://hello", "hello"), Resource("note://logo", "logo")]
        super().__init__(
            resources=resources, resource_templates=[ResourceTemplate("book://{title}", "book")], prompts=[GREET]
        )
        self.completions = completions

    def read_resource(self, request, reporter, context):
        match request:
            case ReadResource("note://hello"):
                return ResourceResult.text(request.uri, "hello", mime_type="text/plain", ttl_ms=9, cache_scope="public")
            case ReadResource("note://logo"):
                return ResourceResult.blob(request.uri, b"\xff\0")
            case ReadResource(variables={"title": "banned"}):
                raise ToolError("not for resources")
        raise ResourceNotFound

    def get_prompt(self, request, reporter, context):
        return PromptResult.text(repr(request.arguments), description="A greeting")

    def get_completions(self, request, reporter, context):
        return self.completions or Completions(
            [request.target.name, request.argument, request.value, *request.arguments]
        )


def read(uri, **params):
    return answers_to(request(1, "resources/read", uri=uri, **params), server_of(Library()))[0]


def test_text_and_blobs_with_cache_hints_where_they_exist():
    contents = [{"uri": "note://hello", "text": "hello", "mimeType": "text/plain"}]
    assert read("note://hello")["result"] == {"contents": contents}
    assert read("note://logo")["result"] == {"contents": [{"uri": "note://logo", "blob": "/wA="}]}
    hints = [
        (each["ttlMs"], each["cacheScope"])
        for each in (read(uri, _meta=MODERN)["result"] for uri in ("note://hello", "note://logo"))
    ]
    assert hints == [(9, "public"), (0, "private")]


@pytest.mark.parametrize("uri", ["note://other", "book://lost"])
@pytest.mark.parametrize(("meta", "code"), [({}, -32002), (MODERN, -32602)])
def test_not_found_whether_unpublished_or_missing(uri, meta, code):
    assert read(uri, _meta=meta)["error"] == {"code": code, "message": "Resource not found", "data": {"uri": uri}}


@pytest.mark.parametrize(("revision", "code"), [("2025-06-18", -32002), ("2026-07-28", -32602)])
def test_the_test_client_raises_one_class_for_a_missing_resource(revision, code):
    with pytest.raises(ResourceNotFound) as caught:
        Client(server_of(), revision=revision).read_resource("no://thing")
    assert (caught.value.code, caught.value.data) == (code, {"uri": "no://thing"})


def test_the_text_of_a_resource_and_of_a_prompt():
    assert (ResourceResult.text("a:b", "a").joined_text, ResourceResult.blob("a:b", b"a").joined_text) == ("a", "")
    assert PromptResult([PromptMessage("user", "a"), PromptMessage("assistant", "b")]).joined_text == "a\nb"


def test_tool_error_means_nothing_outside_a_tool(caplog):
    assert read("book://banned")["error"]["code"] == -32603
    assert "ToolError is for tools" in caplog.text


def resolve(uri, resources=(), templates=(), **options):
    application = Catalog(
        resources=[Resource(each, "r") for each in resources],
        resource_templates=[ResourceTemplate(each, "t") for each in templates],
    )
    (event,) = events_of(Protocol(server_of(application, **options)), request(1, "resources/read", uri=uri))
    return event if isinstance(event, ReadResource) else None


@pytest.mark.parametrize(
    ("published", "sent"),
    [
        ("file:///a%7eb/%c3%a9", "FILE:///a~b/%C3%A9"),
        ("file:///my notes/é", "file:///my%20notes/%C3%A9"),
        ("file:///100%", "file:///100%25"),
        ("note://Host/a/b/", "note://host/../a/./c/../b/x/.."),
        ("https://example.com", "HTTPS://EXAMPLE.com:443/"),
        ("http://Ann@example.com/a?q#f", "http://Ann@Example.com:/a?q#f"),
        ("urn:isbn:1", "URN:isbn:1"),
    ],
)
def test_equivalent_uris_find_the_resource_under_its_published_name(published, sent):
    assert resolve(sent, [published]).uri == published


@pytest.mark.parametrize(
    ("published", "sent"),
    [
        ("file:///a", "file:///A"),
        ("file:///a/b", "file:///a%2Fb"),
        ("x://Ann@h", "x://ann@h"),
        ("x://h", "x://h/"),
        ("x:a", "a"),
    ],
)
def test_other_uris_do_not(published, sent):
    assert resolve(sent, [published]) is None


def test_an_exact_spelling_wins_then_a_resource_then_the_first_template():
    resources, templates = ["x://a", "x://A"], ["x://{first}", "x://{second}"]
    assert [resolve(uri, resources, templates).uri for uri in ("x://A", "X://a")] == ["x://A", "x://a"]
    assert resolve("x://b", resources, templates).template.variables == ("first",)


@pytest.mark.parametrize(
    ("template", "uri", "variables"),
    [
        ("x://{name}", "X://Ann%20Lee%2F..", {"name": "Ann Lee/.."}),
        ("x://{name}", "x://a/b", None),
        ("x://{name}", "x://", None),
        ("x://{name}", "x://%FF", None),
        ("x://{name}", "y://a", None),
        ("x://Fixed/{id}/a.b", "x://fixed/1/a.b", {"id": "1"}),
        ("x://h/{id}/a.b", "x://h/1/aXb", None),
        ("x:{a}20", "x:b%20", None),
        ("x:{name}.json", "x:a.b.json", {"name": "a.b"}),
        ("x:{name}{.suffix}", "x:a.tar.gz", {"name": "a.tar", "suffix": "gz"}),
        ("x:{name}{.suffix}", "x:a", {"name": "a"}),
        ("x:{a,b}", "x:1,2", {"a": "1", "b": "2"}),
        ("x:{a*}", "x:1,2%2C3", {"a": ["1", "2,3"]}),
        ("file:///{+path}/edit", "file:///a/edit/b/edit", {"path": "a/edit/b"}),
        ("file:///{+path}{?v}{#at}", "file:///a/b?v=1#c/d", {"path": "a/b", "v": "1", "at": "c/d"}),
        ("x://h{/a,b}", "x://h/1", {"a": "1"}),
        ("x://h{/all*}", "x://h/1/2", {"all": ["1", "2"]}),
        ("x://h{;a,b}", "x://h;b;a=1", {"a": "1", "b": ""}),
        ("x://h{?a,b}", "x://h", {}),
        ("x://h{?a,b}", "x://h?b=%26+&a=", {"a": "", "b": "&+"}),
        ("x://h{?a}", "x://h?a=1&a=2", None),
        ("x://h{?a}", "x://h?other=1", None),
        ("x://h{?a}{&b}", "x://h?b=2&a=1", {"a": "1", "b": "2"}),
        ("x://h?fixed=1{&a*}", "x://h?fixed=1&a=1&a=2", {"a": ["1", "2"]}),
        ("x://h{?a,rest*}", "x://h?a=1&k=v", {"a": "1", "rest": {"k": "v"}}),
        ("x:{word:1}/{word}", "x:c/cat", {"word": "cat"}),
        ("x:{word:1}/{word}", "x:d/cat", None),
        ("x:{word:2}", "x:cat", None),
        ("https://example.com/{?q}", "https://example.com?q=1", {"q": "1"}),
        ("x:plain", "x:plain", {}),
        ("x://h/s?q={q}{&n,m}", "x://h/s?q=1&n=2&m=3", {"q": "1", "n": "2", "m": "3"}),
        ("x://h/s?a={a}&b={b}", "x://h/s?a=1&b=2&c=3", None),
        ("x://h/{id}{;a,b}", "x://h/7;a=1;b=2", {"id": "7", "a": "1", "b": "2"}),
        ("x://h/{a}/{a}", "x://h/admin/adminX", None),
        ("x://h/{a}{?a*}", "x://h/b?c=1&d=2", None),
        ("x://h/{a:2}{b}", "x://h/%C3%A9%20cd", {"a": "é ", "b": "cd"}),
        ("x://h{?a:1}", "x://h?a=12", None),
        ("X://{+path}.MD", "x://A/b.MD", {"path": "A/b"}),
        ("x://{+path}.MD", "x://a/b.md", None),
        ("x://{a}.Example/{+b}", "x://A.EXAMPLE/B", {"a": "A", "b": "B"}),
    ],
)
def test_templates(template, uri, variables):
    assert getattr(resolve(uri, templates=[template]), "variables", None) == variables


VALUES = st.text(st.characters(codec="utf-8"), min_size=1, max_size=6).filter(lambda text: text not in (".", ".."))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(VALUES, VALUES, VALUES)
def test_matching_undoes_expansion(a, b, c):
    uri = "x://{}/in/{}?c={}".format(*(quote(each, safe="") for each in (a, b, c)))
    assert resolve(uri, templates=["x://{a}/in{/b}{?c}"]).variables == {"a": a, "b": b, "c": c}


def test_a_uri_built_to_make_a_pattern_backtrack_is_just_refused():
    assert resolve("x:!" + "-" * 8000, templates=["x:" + "-".join(f"{{v{n}}}" for n in range(12)) + "!"]) is None


def test_the_limit_on_a_uris_length():
    options = {"templates": ["x:{a}"], "limits": Limits(uri_length=5)}
    assert resolve("x:abc", **options)
    assert not resolve("x:abcd", **options)
    assert not resolve("x:é", **options)


@pytest.mark.parametrize("template", ["x:{a", "x:a}", "x:{}", "x:{a b}", "x:{=a}", "x:{a:0}", "x:/{a}/../b"])
def test_a_malformed_template_is_refused_when_it_is_made(template):
    with pytest.raises(ValueError, match="is not RFC 6570"):
        ResourceTemplate(template, "t")


def test_a_resource_needs_a_uri():
    with pytest.raises(ValueError, match="Resource 'readme'"):
        Resource("README.md", "readme")


@pytest.mark.parametrize("revision", ALL_REVISIONS)
def test_prompts(revision):
    client = Client(server_of(Library()), revision=revision)
    assert client.list_prompts() == [GREET]
    expected = PromptResult([PromptMessage("user", "{'name': ''}")], description="A greeting")
    assert client.get_prompt("greet", {"name": "", "tone": None}) == expected
    for arguments, words in [
        ({"tone": "a"}, "'arguments.name' is missing"),
        ({"name": 1}, "'arguments.name' must be a string"),
    ]:
        with pytest.raises(RpcError, match=words):
            client.get_prompt("greet", arguments)


class TestCompletion:
    def test_prompts_and_templates(self):
        client = Client(server_of(Library()))
        assert client.complete("greet", "tone", "w", arguments={"name": "A"}).values == ("greet", "tone", "w", "name")
        assert client.complete("book://{title}", "title", "").values == ("book", "title", "")
        assert Client(server_of(Catalog(prompts=[GREET]))).complete("greet", "tone", "") == Completions([])

    @pytest.mark.parametrize(
        ("size", "given", "sent"),
        [
            (100, {}, {}),
            (101, {}, {"total": 101, "has_more": True}),
            (101, {"total": 500}, {"total": 500, "has_more": True}),
            (101, {"has_more": True}, {"has_more": True}),
        ],
    )
    def test_no_more_than_100(self, size, given, sent):
        values = [str(n) for n in range(size)]
        client = Client(server_of(Library(Completions(values, **given))))
        assert client.complete("greet", "tone", "") == Completions(values[:100], **sent)

    @pytest.mark.parametrize(
        ("ref", "name", "member"),
        [
            ({"type": "ref/prompt", "name": "other"}, "tone", "'ref.name'"),
            ({"type": "ref/resource", "uri": "other"}, "tone", "'ref.uri'"),
            ({"type": "ref/tool"}, "tone", "'ref.type'"),
            ({"type": "ref/prompt", "name": "greet"}, "other", "'argument.name'"),
        ],
    )
    def test_only_for_what_is_published(self, ref, name, member):
        data = request(1, "completion/complete", ref=ref, argument={"name": name, "value": ""})
        _, code, message = error_of(data, server_of(Library()))
        assert (code, message.startswith(member)) == (-32602, True)

    def test_it_cannot_ask_questions(self, caplog):
        with pytest.raises(RpcError, match="-32603"):
            Client(server_of(Library(InputRequired({})))).complete("greet", "tone", "")
        assert "takes a Completions" in caplog.text


LIST_METHODS = ["tools/list", "resources/list", "resources/templates/list", "prompts/list"]


def catalog(names):
    return Catalog(
        tools=[Tool(name, "", ANYTHING) for name in names],
        resources=[Resource(f"x:{name}", name) for name in names],
        resource_templates=[ResourceTemplate(f"x:{name}{{a}}", name) for name in names],
        prompts=[Prompt(name) for name in names],
    )


class TestPages:
    def page(self, names, method="tools/list", cursor=None, page_size=2):
        """Each from a new server, as from another process."""
        return Client(server_of(catalog(names), page_size=page_size)).request(method, {"cursor": cursor})

    @pytest.mark.parametrize("page_size", [None, 1, 2, 5, 6])
    def test_all_four_lists_come_whole(self, page_size):
        client = Client(server_of(catalog("abcdé"), page_size=page_size))
        for items in (
            client.list_tools(),
            client.list_resources(),
            client.list_resource_templates(),
            client.list_prompts(),
        ):
            assert "".join(each.name for each in items) == "abcdé"

    def test_a_cursor_holds_its_place_when_the_list_changes(self):
        last = self.page("zabcd", cursor=self.page("abcd")["nextCursor"])
        assert ([each["name"] for each in last["tools"]], "nextCursor" in last) == (["c", "d"], False)

    def test_cursors_that_were_never_given(self):
        cursor = self.page("abcd")["nextCursor"]
        for wrong in [
            {"cursor": ""},
            {"cursor": cursor + "\n"},
            {"cursor": cursor, "method": "prompts/list"},
            {"cursor": cursor, "page_size": None},
        ]:
            with pytest.raises(RpcError, match=r"'cursor' is not one .*-32602"):
                self.page("abcd", **wrong)


class TestCapabilities:
    def offered(self, application, **options):
        return answers_to(initialize(), server_of(application, **options))[0]["result"]["capabilities"]

    def test_they_come_from_the_lists(self):
        assert self.offered(Application()) == {}
        assert self.offered(Catalog(prompts=[Prompt("p")])) == {"prompts": {}}
        assert self.offered(catalog("a")) == {"tools": {}, "resources": {}, "prompts": {}, "completions": {}}

    def test_and_from_declarations(self):
        declared = {"tools": {"listChanged": True}, "extensions": {"com.example/x": {}}}
        assert self.offered(Application(), capabilities=declared) == declared
        assert Client(server_of(Application(), capabilities=declared)).list_tools() == []

    @pytest.mark.parametrize("method", [*LIST_METHODS, "completion/complete", "resources/subscribe"])
    def test_what_is_not_offered_is_no_method(self, method):
        assert error_of(request(1, method, _meta=MODERN), server_of(Application()))[1] == -32601
        (answer,) = answers_to(request(1, method), server_of(Application()))
        if method.endswith("/list"):  # A handshake host probes these, and shows an error as a failed start.
            assert list(answer["result"].values()) == [[]]
        else:
            assert answer["error"]["code"] == -32601

    @pytest.mark.parametrize(
        ("data", "method"),
        [
            (call(1, "a"), "call_tool"),
            (request(1, "resources/read", uri="x:a"), "read_resource"),
            (request(1, "prompts/get", name="a"), "get_prompt"),
        ],
    )
    def test_a_missing_work_method_is_named_in_the_log(self, data, method, caplog):
        assert error_of(data, server_of(catalog("a")))[1] == -32603
        assert f"must define {method}()" in caplog.text
