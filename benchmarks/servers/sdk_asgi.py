from sdk_echo import server

app = server.streamable_http_app(stateless_http=True, json_response=True)
