"""The fixture that the official conformance suite expects.

`python server.py PORT` serves it at http://127.0.0.1:PORT/mcp, and `python server.py stdio` on stdio.
"""

import asyncio
import io
import json
import struct
import sys
import wave
import zlib

import attrs
import uvicorn

from sansio_mcp import (
    ALL_REVISIONS,
    AudioContent,
    Catalog,
    Completions,
    EmbeddedResource,
    ErrorCode,
    FormQuestion,
    ImageContent,
    InputRequired,
    ListChanged,
    Prompt,
    PromptArgument,
    PromptMessage,
    PromptResult,
    Resource,
    ResourceResult,
    ResourceTemplate,
    RootsQuestion,
    RpcError,
    SamplingMessage,
    SamplingQuestion,
    Server,
    ServerInfo,
    TextContent,
    TextResourceContents,
    Tool,
    ToolError,
    ToolResult,
    Wrapper,
)
from sansio_mcp_adapters import Changes
from sansio_mcp_adapters.asyncio import serve
from sansio_mcp_adapters.http import Sessions
from sansio_mcp_adapters.http.asgi import ASGIApp
from sansio_mcp_adapters.tasks import with_tasks


def one_pixel():
    chunks = [b"IHDR" + struct.pack(">IIB4x", 1, 1, 8), b"IDAT" + zlib.compress(b"\0\0"), b"IEND"]
    framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def silence():
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16))
    return file.getvalue()


def fields(**properties):
    return {"type": "object", "properties": properties}


def form(message, **required):
    return FormQuestion(message, fields(**required) | {"required": list(required)})


def sampling(text):
    return SamplingQuestion([SamplingMessage("user", text)], 100)


def embedded(uri):
    return EmbeddedResource(TextResourceContents(uri, "Carried inside a result.", mime_type="text/plain"))


STRING = {"type": "string"}
IMAGE = ImageContent(one_pixel(), "image/png")
NAME = form("Who are you?", name=STRING)
CHOICES = STRING | {"enum": ["option1", "option2", "option3"]}
TITLED = [{"const": f"value{number}", "title": f"Number {number}"} for number in (1, 2, 3)]
DEFAULTS = fields(
    name=STRING | {"default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status=STRING | {"enum": ["active", "inactive", "pending"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
ENUMS = fields(
    untitledSingle=CHOICES,
    titledSingle=STRING | {"oneOf": TITLED},
    legacyEnum=STRING | {"enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
    untitledMulti={"type": "array", "items": CHOICES},
    titledMulti={"type": "array", "items": {"anyOf": TITLED}},
)
CONTACT = fields(name=STRING, address={"$ref": "#/$defs/address"}, contactMethod=STRING, phone=STRING, email=STRING) | {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "$defs": {"address": fields(street=STRING, city=STRING) | {"$anchor": "addressDef"}},
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}

# Tools whose result is fixed.
CONTENT = {
    "test_simple_text": [TextContent("Some text.")],
    "test_image_content": [IMAGE],
    "test_audio_content": [AudioContent(silence(), "audio/wav")],
    "test_embedded_resource": [embedded("test://embedded-resource")],
    "test_multiple_content_types": [TextContent("Three kinds:"), IMAGE, embedded("test://mixed-content-resource")],
    "json_schema_2020_12_tool": [TextContent("A valid contact.")],
    "test_custom_headers": [TextContent("The header matched.")],
}
# Tools that ask these rounds of questions, and then repeat the last answers.
ROUNDS = {
    "test_sampling": [{"model": sampling("Say something.")}],
    "test_missing_capability": [{"model": sampling("Say something.")}],
    "test_elicitation": [{"user": form("Sign up.", username=STRING, email=STRING)}],
    "test_streaming_elicitation": [{"user": NAME}],
    "test_elicitation_sep1034_defaults": [{"user": FormQuestion("Check these.", DEFAULTS)}],
    "test_elicitation_sep1330_enums": [{"user": FormQuestion("Choose.", ENUMS)}],
    "test_input_required_result_elicitation": [{"user_name": NAME}],
    "test_input_required_result_sampling": [{"capital_question": sampling("Name France's capital.")}],
    "test_input_required_result_list_roots": [{"client_roots": RootsQuestion()}],
    "test_input_required_result_request_state": [{"confirm": form("Go on?", ok={"type": "boolean"})}],
    "test_input_required_result_tampered_state": [{"confirm": form("Go on?", ok={"type": "boolean"})}],
    "test_input_required_result_multiple_inputs": [
        {"user_name": NAME, "greeting": sampling("Greet them."), "client_roots": RootsQuestion()}
    ],
    "test_input_required_result_multi_round": [{"step1": NAME}, {"step2": form("Which colour?", color=STRING)}],
    "confirm_delete": [{"confirm": form("Delete it?", confirm={"type": "boolean"})}],
    "multi_input": [{"name": NAME, "confirm": form("Go on?", confirm={"type": "boolean"})}],
    "test_tool_with_task": [{"user_name": NAME}],
}
OTHERS = [
    "test_error_handling",
    "test_tool_with_progress",
    "test_tool_with_logging",
    "test_logging_tool",
    "test_trigger_tool_change",
    "test_trigger_prompt_change",
    "test_input_required_result_capabilities",
    "greet",
    "slow_compute",
    "failing_job",
    "protocol_error_job",
]
SCHEMAS = {
    "json_schema_2020_12_tool": CONTACT,
    "test_custom_headers": fields(region=STRING | {"x-mcp-header": "Region"}),
}
PROMPTS = {
    "test_simple_prompt": [],
    "test_prompt_with_arguments": ["arg1", "arg2"],
    "test_prompt_with_embedded_resource": ["resourceUri"],
    "test_prompt_with_image": [],
    "test_input_required_result_prompt": [],
}


def ask(request, rounds):
    done = request.state or 0
    if done < len(rounds):
        return InputRequired(rounds[done], state=done + 1)
    return ToolResult.text(f"state-ok: {request.answers}")


class Fixture(Catalog):
    async def call_tool(self, request, reporter, context):
        match request.name:
            case name if name in CONTENT:
                return ToolResult(CONTENT[name])
            case name if name in ROUNDS:
                return ask(request, ROUNDS[name])
            case "test_input_required_result_capabilities":
                questions = {"elicitation": NAME, "sampling": sampling("Say something."), "roots": RootsQuestion()}
                return ask(request, [{key: questions[key] for key in questions.keys() & request.client_capabilities}])
            case "test_error_handling" | "failing_job":
                raise ToolError("This tool always fails.")
            case "protocol_error_job":
                raise RpcError(ErrorCode.INTERNAL_ERROR, "This tool always breaks.")
            case "greet":
                return ToolResult.text(f"Hello, {request.arguments.get('name')}!")
            case "slow_compute":
                await asyncio.sleep(request.arguments.get("seconds", 0))
            case "test_tool_with_progress" | "test_tool_with_logging" | "test_logging_tool":
                for done in (0, 50, 100):
                    reporter.progress(done, 100)
                    reporter.log("info", f"At {done}%")
                    await asyncio.sleep(0.05)
            case "test_trigger_tool_change":
                changes.announce(ListChanged("tools"))
            case "test_trigger_prompt_change":
                changes.announce(ListChanged("prompts"))
        return ToolResult.text("Done.")

    async def read_resource(self, request, reporter, context):
        if request.uri == "test://static-binary":
            return ResourceResult.blob(request.uri, IMAGE.data, mime_type="image/png")
        if request.variables:
            return ResourceResult.text(request.uri, json.dumps(request.variables), mime_type="application/json")
        return ResourceResult.text(request.uri, "Some text.", mime_type="text/plain")

    async def get_prompt(self, request, reporter, context):
        match request.name:
            case "test_prompt_with_embedded_resource":
                return PromptResult([PromptMessage("user", embedded(request.arguments["resourceUri"]))])
            case "test_prompt_with_image":
                return PromptResult([PromptMessage("user", IMAGE), PromptMessage("user", "Describe it.")])
            case "test_input_required_result_prompt" if not request.answers:
                return InputRequired({"user_context": form("About what?", context=STRING)})
        return PromptResult.text(f"Given {request.arguments}")

    async def get_completions(self, request, reporter, context):
        return Completions([word for word in ("parse", "partial") if word.startswith(request.value)])


class AsksBeforeTheTask(Wrapper):
    """The answer comes with the call that creates the task, so the tool finds its question answered."""

    def call_tool(self, request, reporter, context):
        if request.name == "test_tool_with_task" and not request.answers:
            return ask(request, ROUNDS[request.name])
        return super().call_tool(request, reporter, context)


changes = Changes()
fixture = Fixture(
    tools=[Tool(name, "For the suite.", SCHEMAS.get(name, fields())) for name in (*CONTENT, *ROUNDS, *OTHERS)],
    resources=[
        Resource(f"test://{name}", name, description="For the suite.")
        for name in ("static-text", "static-binary", "watched-resource")
    ],
    resource_templates=[ResourceTemplate("test://template/{id}/data", "data")],
    prompts=[
        Prompt(name, description="For the suite.", arguments=[PromptArgument(each, required=True) for each in names])
        for name, names in PROMPTS.items()
    ],
)
capabilities = {
    "logging": {},
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"subscribe": True},
}
server = Server(ServerInfo("conformance", "1.0.0"), fixture, revisions=ALL_REVISIONS, capabilities=capabilities)
server = with_tasks(
    server,
    ["slow_compute", "protocol_error_job", "confirm_delete", "multi_input"],
    required=["failing_job", "test_tool_with_task"],
    changes=changes,
)
server = attrs.evolve(server, application=AsksBeforeTheTask(server.application))

if __name__ == "__main__":
    if sys.argv[1] == "stdio":
        asyncio.run(serve(server, changes=changes))
    else:
        app = ASGIApp(server, sessions=Sessions(), changes=changes)
        uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning", timeout_graceful_shutdown=1)
