from floor_answer import answer


async def app(scope, receive, send):
    if scope["type"] != "http":
        return
    request, more = b"", True
    while more:
        message = await receive()
        request += message.get("body", b"")
        more = message.get("more_body")
    if message["type"] == "http.disconnect":
        return
    body = answer(request)
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})
