// The official TypeScript client talks to the fixture: node conversation.mjs URL PYTHON SERVER_PY
import assert from "node:assert/strict";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [url, python, script] = process.argv.slice(2);
const transports = {
  stdio: () => new StdioClientTransport({ command: python, args: [script, "stdio"] }),
  HTTP: () => new StreamableHTTPClientTransport(new URL(url)),
};
const eras = { "2025-11-25": "legacy", "2026-07-28": "auto" };

for (const [name, transport] of Object.entries(transports)) {
  for (const [revision, mode] of Object.entries(eras)) {
    const options = { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode } };
    const client = new Client({ name: "conversation", version: "1" }, options);
    const errors = [];
    client.onerror = (error) => errors.push(error);
    client.setRequestHandler("elicitation/create", ({ params }) => ({
      action: "accept",
      content: "name" in params.requestedSchema.properties ? { name: "Ada" } : { color: "teal" },
    }));
    await client.connect(transport());
    assert.equal(client.getNegotiatedProtocolVersion(), revision);

    const { tools } = await client.listTools();
    assert(tools.some((tool) => tool.name === "test_tool_with_progress"));

    const seen = [];
    const onprogress = ({ progress }) => seen.push(progress);
    const result = await client.callTool({ name: "test_tool_with_progress" }, { onprogress });
    assert.equal(result.content[0].text, "Done.");
    assert.deepEqual(seen, [0, 50, 100]);

    const { contents } = await client.readResource({ uri: "test://template/7/data" });
    assert.deepEqual(JSON.parse(contents[0].text), { id: "7" });

    const prompt = await client.getPrompt({ name: "test_prompt_with_arguments", arguments: { arg1: "x", arg2: "y" } });
    assert.match(prompt.messages[0].content.text, /'x'.*'y'/);

    const answered = await client.callTool({ name: "test_input_required_result_multi_round" });
    assert.match(answered.content[0].text, /teal/);

    assert.deepEqual(errors, []);
    await client.close();
    console.log(`TypeScript client, ${name}, ${revision}: passed`);
  }
}
