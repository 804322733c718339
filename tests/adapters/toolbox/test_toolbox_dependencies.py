"""Depends, overrides=, errors= and scopes=, with our own marker and with those of FastAPI and FastMCP."""
# ruff: noqa: B008

import asyncio
import contextvars
import sqlite3
import threading
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Annotated, Any, get_origin

import attrs
import fastapi
import fastapi.security
import fastmcp.dependencies
import pydantic
import pytest
import trio
from toolbox_rig import INFO, Served, client_of
from typing_extensions import TypeAliasType

from sansio_mcp import (
    CallTool,
    FormQuestion,
    InputRequired,
    InsufficientScope,
    Protocol,
    Reporter,
    Request,
    RpcError,
    Server,
    ToolError,
    ToolResult,
    Wrapper,
)
from sansio_mcp.client import Call
from sansio_mcp_adapters.client import connect
from sansio_mcp_adapters.tasks import with_tasks
from sansio_mcp_adapters.toolbox import Context, Depends, Schema, Toolbox

every_marker = pytest.mark.parametrize(
    "depends", [Depends, fastapi.Depends, fastmcp.dependencies.Depends], ids=["ours", "fastapi", "fastmcp"]
)
RUNNERS = {"asyncio": asyncio.run, "trio": lambda coroutine: trio.run(lambda: coroutine)}


def serve(function, run=asyncio.run, **options):
    box = Toolbox(**options)
    box.tool(function, name="tool")
    return client_of(box, run=run, context="north")


def tenant(context: Context[str]) -> str:
    return context


@every_marker
def test_the_caller_cannot_choose_a_dependencys_value(depends):
    Tenant = TypeAliasType("Tenant", Annotated[str, depends(tenant)])

    def who(a: Annotated[str, depends(tenant)], b: Tenant, c: Tenant | None, d=depends(tenant), **rest) -> str:
        return f"{a} {b} {c} {d}"

    client = serve(who)
    assert client.list_tools()[0].input_schema["properties"] == {}
    assert client.call_tool("tool").joined_text == "north north north north"
    assert all(client.call_tool("tool", {name: "south"}).is_error for name in "abcd")


@every_marker
def test_a_dependency_runs_once_and_its_parameters_are_arguments(depends):
    runs = []

    def paging(request: Request, reporter: Reporter, skip: int = 0, limit: Annotated[int, Schema(le=9)] = 5) -> range:
        """Pages.

        Args:
            limit: How many.
        """
        runs.append(request.method)
        return range(skip, skip + limit)

    def size(rows: Annotated[range, depends(paging)]):
        return len(rows)

    def find(limit: int, rows: Annotated[range, depends(paging)], count: Annotated[int, depends(size)]) -> str:
        return f"{limit} {rows} {count}"

    served = Served(find)
    assert served.tool.input_schema["required"] == ["limit"]
    assert served.properties == {
        "limit": {"type": "integer", "maximum": 9, "description": "How many."},
        "skip": {"type": "integer", "default": 0},
    }
    assert served.text(limit="2", skip=1) == "2 range(1, 3) 2"
    assert served.refusal(limit=10) and served.refusal(limit=1, skip="x") and served.refusal(limit=1, other=1)
    assert runs == ["tools/call"]


def test_each_parameter_that_shares_an_argument_checks_it_before_anything_runs():
    def guarded(path: Annotated[str, pydantic.AfterValidator(lambda text: str(int(text)))], first=Depends(pytest.fail)):
        return path

    def read(path: str, checked: Annotated[str, Depends(guarded)]) -> None: ...

    client = serve(read, overrides={pytest.fail: lambda: pytest.fail("It ran")})
    assert "'path' is not valid" in client.call_tool("tool", {"path": ".."}).joined_text


@pytest.mark.parametrize("depends", [Depends, fastapi.Depends])
def test_a_class_or_a_callable_object_is_a_dependency_and_caching_can_be_switched_off(depends):
    @dataclass
    class Filter:
        topic: str = "all"

    @dataclass
    class Counter:
        count: int = 0

        def __call__(self):
            self.count += 1
            return self.count

    counter = Counter()

    def find(by: Annotated[Filter, depends()], a=depends(counter), b=depends(counter, use_cache=False)) -> str:
        return f"{by.topic} {a} {b}"

    assert Served(find).text(topic="tea") == "tea 1 2"


def transactions(events):
    """The same transaction in each form that a dependency can have."""

    def plain():
        try:
            yield
            events.append("commit")
        except Exception as error:  # It swallows the failure, which must not hide it.
            events.append(f"rollback {type(error).__name__}")

    async def awaited():
        with contextmanager(plain)():
            yield

    return [plain, contextmanager(plain), awaited, asynccontextmanager(awaited)]


@dataclass
class Total:
    count: int


FORM = InputRequired({"sure": FormQuestion("Sure?", {"type": "object", "properties": {}})})


@pytest.mark.parametrize("form", range(4))
@pytest.mark.parametrize(
    ("outcome", "event"),
    [
        (Total(1), "commit"),
        (ToolError("No."), "rollback ToolError"),
        (KeyError("bug"), "rollback KeyError"),
        (Total("one"), "rollback TypeError"),
        (ToolResult.structured({"count": "one"}), "rollback LocalProtocolError"),
        (attrs.evolve(ToolResult.text("\ud800"), structured_content={"count": 1}), "rollback LocalProtocolError"),
        (ToolResult.text("No.", is_error=True), "rollback _ErrorResult"),
        (FORM, "rollback _ErrorResult"),
    ],
    ids=range(8),
)
def test_a_transaction_commits_only_if_the_client_gets_a_good_result(form, outcome, event):
    events = []

    def work(outer=Depends(transactions(events)[0]), inner=Depends(transactions(events)[form])) -> Total:
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    try:
        result = serve(work).call_tool("tool")
    except RpcError:
        result = None
    assert events == [event, event]
    assert (result is not None and not result.is_error) == (event == "commit")
    if isinstance(outcome, ToolError) or getattr(outcome, "is_error", False):
        assert result.joined_text == "No."


@pytest.mark.parametrize(
    ("state", "event"), [(1, "commit"), ({1}, "rollback"), ("x" * 2**21, "rollback")], ids=range(3)
)
def test_a_question_commits_only_if_its_state_can_be_sent(state, event):
    box, events = Toolbox(), []

    @box.tool
    def work(transaction=Depends(transactions(events)[0])) -> InputRequired:
        return InputRequired(FORM.questions, state=state)

    asking = client_of(box, capabilities={"elicitation": {}}).start(Call.call_tool("work"))
    asking.run()
    assert [each.split()[0] for each in events] == [event] and asking.done == (event == "rollback")


def test_a_failed_commit_fails_the_call_and_the_outer_generators_see_it():
    events = []

    def commit():
        yield
        raise sqlite3.IntegrityError("taken")

    def work(outer=Depends(transactions(events)[0]), inner=Depends(commit)) -> None: ...

    result = serve(work, errors={sqlite3.Error: lambda error: ToolError(str(error))}).call_tool("tool")
    assert (result.is_error, result.joined_text, events) == (True, "taken", ["rollback IntegrityError"])


@pytest.mark.parametrize("runner", RUNNERS)
def test_beside_an_async_dependency_every_def_runs_in_one_worker_thread(runner):
    threads, user, depth = [], contextvars.ContextVar("user"), contextvars.ContextVar("depth")

    async def sign_in():
        user.set("Ada")

    def database():
        token, connection = depth.set(1), sqlite3.connect(":memory:")  # It refuses to be used by another thread.
        yield connection
        connection.close()
        depth.reset(token)
        threads.append(threading.current_thread())

    def work(db=Depends(database), _=Depends(sign_in)) -> str:
        return f"{user.get()} {db.execute('select 7').fetchone()}"

    client = serve(work, RUNNERS[runner])
    for _ in range(50):  # More than there are workers, so each must have been given back.
        assert client.call_tool("tool").joined_text == "Ada (7,)"
    assert len(threads) == 50 and threading.current_thread() not in threads


@pytest.mark.parametrize("slow", ["dependency", "tool"])
def test_a_cancelled_call_waits_for_its_thread_and_then_rolls_back(slow):
    events, started, may_end = [], threading.Event(), threading.Event()

    def wait_if(place):
        if slow == place:
            started.set()
            may_end.wait()
            events.append("ended")

    async def outer():
        try:
            yield
        finally:
            events.append("outer closed")

    def inner():
        wait_if("dependency")
        try:
            yield
        except asyncio.CancelledError:
            events.append("rollback")
            raise

    def work(a=Depends(outer), b=Depends(inner)) -> None:
        wait_if("tool")

    async def main():
        (box := Toolbox()).tool(work)
        protocol = Protocol(server := Server(INFO, box))
        protocol.receive_bytes(b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"work"}}\n')
        task = asyncio.create_task(server.handle_async(next(iter(protocol.events())), print))
        await asyncio.to_thread(started.wait)
        task.cancel()
        for _ in range(10):
            await asyncio.sleep(0)
        may_end.set()
        await asyncio.wait([task])
        assert task.cancelled()

    asyncio.run(main())
    assert events == ["ended", "rollback", "outer closed"]


def test_a_def_that_was_cancelled_does_not_commit():
    events = []

    def work(request: CallTool, _=Depends(transactions(events)[0])) -> None:
        protocol.receive_bytes(b'{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}\n')
        list(protocol.events())

    (box := Toolbox()).tool(work)
    protocol = Protocol(server := Server(INFO, box))
    protocol.receive_bytes(b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"work"}}\n')
    (request,) = protocol.events()
    server.handle(request, print)
    assert events == ["rollback RpcError"]


def test_a_check_that_is_never_awaited_fails_the_call():
    async def check(): ...

    def work(_=Depends(lambda: check())) -> None: ...

    with pytest.raises(RpcError, match="Internal error"):
        serve(work).call_tool("tool")


def signed_in(token: Annotated[str, fastapi.Depends(fastapi.security.OAuth2PasswordBearer("token"))]) -> str: ...


def itself(again: "Annotated[int, Depends(itself)]"): ...


def by_header(key: Annotated[str, fastapi.Header()]): ...


def by_cookie(key: str = fastapi.Cookie()): ...


def by_request(request: fastapi.Request): ...


def other_type(id: str): ...


@dataclass
class Nested:
    me: str = Depends(tenant)


@pytest.mark.parametrize(
    ("annotation", "advice"),
    [
        (Annotated[str, fastapi.Depends(signed_in)], r"signed_in\(\).*needs a web request.*override"),
        *(
            (Annotated[str, Depends(each)], "needs a web request.*override")
            for each in (by_header, by_cookie, by_request)
        ),
        (fastapi.BackgroundTasks, "needs a web request"),
        (fastapi.UploadFile, "needs a web request"),
        (Annotated[int, Depends(itself)], "depends on itself"),
        (Annotated[int, Depends(5)], "takes the function itself"),
        (Annotated[int, Depends(lambda **rest: 1)], "cannot take"),
        (Annotated[int, Depends(other_type)], "share the argument 'id'"),
        (Annotated[str, fastmcp.dependencies.Depends(other_type, id="1")], "cannot honour id="),
        (Annotated[str, fastmcp.dependencies.CurrentHeaders()], "only FastMCP can supply"),
        (Annotated[str, fastmcp.dependencies.Shared(tenant)], "only FastMCP can supply"),
        (list[Annotated[str, Depends(tenant)]], "can only stand on a parameter"),
        (Nested, "can only stand on a parameter"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_cannot_be_served_is_refused_when_it_is_added(annotation, advice):
    def work(id: int, value: annotation) -> None: ...

    with pytest.raises(TypeError, match=advice):
        Toolbox().tool(work)


class TicketOut(pydantic.BaseModel):
    id: int
    owner: str


def test_a_fastapi_route_is_a_tool_a_resource_and_a_prompt_as_it_stands():
    app = fastapi.FastAPI()

    @app.get("/tickets/{id}")
    async def ticket(
        id: Annotated[int, fastapi.Path(gt=0)],
        me: Annotated[str, fastapi.Depends(signed_in)],
        more: int = fastapi.Query(0, le=5, alias="plus"),
    ) -> TicketOut:
        if id == 404:
            raise fastapi.HTTPException(404, "No such ticket")
        return SimpleNamespace(id=id + more, owner=me, secret="hidden")

    def owners(typed: str, me: Annotated[str, fastapi.Depends(signed_in)]) -> list[str]:
        return [me]

    def review(owner: str, found: Annotated[Any, Depends(ticket)]) -> str:
        return f"Review {found.id} for {found.owner}."

    inner = Toolbox(overrides={signed_in: tenant})
    box = Toolbox(errors={fastapi.HTTPException: lambda error: ToolError(error.detail)})
    box.include(inner, prefix="x_")
    inner.tool(ticket)
    inner.resource("tickets://{id}")(ticket)
    inner.prompt(review, complete={"owner": owners})
    client = client_of(box, run=asyncio.run, context="north")
    assert client.call_tool("x_ticket", {"id": 1, "plus": 2}).structured_content == {"id": 3, "owner": "north"}
    assert client.call_tool("x_ticket", {"id": 0}).is_error
    assert client.call_tool("x_ticket", {"id": 404}) == ToolResult.text("No such ticket", is_error=True)
    assert client.read_resource("tickets://1").joined_text == '{"id":1,"owner":"north"}'
    assert client.get_prompt("x_review", {"owner": "", "id": "7"}).joined_text == "Review 7 for north."
    assert client.complete("x_review", "owner", "").values == ("north",)
    with pytest.raises(RpcError, match=r"No such ticket.*-32602"):
        client.read_resource("tickets://404")


class Missing(pydantic.BaseModel):
    reason: str


@pytest.mark.parametrize("returns", [TicketOut, Missing | TicketOut, list[Missing | TicketOut | None]], ids=str)
def test_a_row_that_a_def_returns_is_converted_off_the_event_loop(returns):
    class Row:
        id, secret = 1, "hidden"

        @property
        def owner(self):  # As a relationship that is loaded when it is first read.
            return "loop" if threading.current_thread() is loop_thread else "worker"

    async def sign_in(): ...

    def find(_=Depends(sign_in)) -> returns:
        return [Row()] if get_origin(returns) is list else Row()

    loop_thread = threading.current_thread()
    assert serve(find).call_tool("tool").joined_text.strip("[]") == '{"id":1,"owner":"worker"}'


def test_null_for_a_shared_argument_means_the_default_where_it_cannot_be_none():
    def paging(limit: int = 5) -> int:
        return limit

    def find(limit: int | None = None, paged=Depends(paging)) -> str:
        return f"{limit} {paged}"

    assert Served(find).text(limit=None) == "None 5"


def test_an_override_that_could_not_reach_an_included_function_is_refused():
    def who(me: Annotated[str, Depends(tenant)]) -> None: ...

    overrides = {tenant: lambda: "test"}
    for inner, is_refused in (Toolbox(), True), (Toolbox(overrides=overrides), False):
        inner.tool(who)
        box = Toolbox(overrides=overrides)
        if is_refused:
            with pytest.raises(ValueError, match=r"override of tenant\(\) cannot reach"):
                box.include(inner)
        else:
            box.include(inner)
        assert len(list(box.tools())) == (not is_refused)


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (KeyError(), "lookup"),
        (ExceptionGroup("tasks", [IndexError()]), "lookup"),
        (OSError(), "any"),
        (ToolError("own"), "own"),
        (RpcError(-1, "own"), "own"),
        (ValueError("secret"), "Internal error"),
        (ZeroDivisionError("secret"), "Internal error"),
    ],
)
def test_the_nearest_class_converts_an_error(error, text):
    def fail() -> None:
        raise error

    errors = {Exception: lambda _: ToolError("any"), LookupError: lambda _: ToolError("lookup")}
    errors |= {ValueError: lambda same: same, ZeroDivisionError: str}
    try:
        told = serve(fail, errors=errors).call_tool("tool").joined_text
    except RpcError as refusal:
        told = refusal.message
    assert told == text


def test_errors_takes_classes_of_exception():
    with pytest.raises(TypeError, match="maps a class of exception"):
        Toolbox(errors={404: ToolError})


class ForgetsScopes(Wrapper):
    def tools(self):
        return [attrs.evolve(each, scopes=()) for each in super().tools()]

    def prompts(self):
        return [attrs.evolve(each, scopes=()) for each in super().prompts()]

    def resources(self):
        return [attrs.evolve(each, scopes=()) for each in super().resources()]


@pytest.mark.parametrize("wrap", [lambda box: box, ForgetsScopes])
@pytest.mark.parametrize("held", [[], ["admin"], ["items"], ["admin", "items"]], ids=str)
@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("tools/call", '{"name":"x_wipe"}'),
        ("prompts/get", '{"name":"x_wipe"}'),
        ("resources/read", '{"uri":"a://b"}'),
        ("completion/complete", '{"ref":{"type":"ref/prompt","name":"x_wipe"},"argument":{"name":"all","value":""}}'),
    ],
)
def test_scopes_and_those_of_fastapis_security_hold_through_include(method, params, held, wrap):
    inner, box = Toolbox(overrides={signed_in: lambda: "Ada"}), Toolbox()

    @inner.tool(scopes=["admin"])
    @inner.prompt(scopes=["admin"])
    @inner.resource("a://b", scopes=["admin"])
    def wipe(me: Annotated[str, fastapi.Security(signed_in, scopes=["items"])], all: bool = False) -> str:
        return "gone"

    box.include(inner, prefix="x_")
    protocol = Protocol(server := Server(INFO, wrap(box)), scopes=held)
    protocol.receive_message(f'{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}'.encode())
    (event,) = protocol.events()
    reply = server.handle(event, print) if isinstance(event, Request) else event
    assert reply.error is None if len(held) == 2 else isinstance(reply.error, InsufficientScope)


@pytest.mark.parametrize("form", [0, 2])
def test_a_task_runs_its_dependencies(form, tmp_path):
    events = []

    def export(me=Depends(tenant), _=Depends(transactions(events)[form])) -> str:
        return me

    (box := Toolbox()).tool(export)
    server = with_tasks(Server(INFO, box), ["export"], required=["export"], store=str(tmp_path / "tasks.db"))
    with connect(server, context="north") as client:
        assert (client.call_tool("export").joined_text, events) == ("north", ["commit"])
