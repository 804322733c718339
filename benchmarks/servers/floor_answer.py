"""The least that an answer can cost with the standard library's JSON: it checks nothing."""

import json


def answer(message):
    request = json.loads(message.decode())
    content = [{"type": "text", "text": request["params"]["arguments"]["text"]}]
    result = {"resultType": "complete", "content": content}
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}).encode()
