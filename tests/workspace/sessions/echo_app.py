"""A site's own web app, for the proxy's tests. It says what it was sent."""

import hashlib
import json
import os

import uvicorn


async def app(scope, receive, send):
    if scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.accept", "subprotocol": next(iter(scope["subprotocols"]), None)})
        while (message := await receive())["type"] == "websocket.receive":
            if message.get("text") == "bye":
                return await send({"type": "websocket.close", "code": 4321})
            await send(message | {"type": "websocket.send"})
        return None
    digest, message = hashlib.sha256(), {"more_body": True}
    while message.get("more_body"):
        message = await receive()
        digest.update(message.get("body", b""))
    headers = [
        (b"set-cookie", b"own=1"),
        (b"set-cookie", b"sessionid=planted; Domain=localhost"),
        (b"set-cookie", b"gpu-portal-pass=planted"),
        (b"access-control-allow-origin", b"*"),
    ]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    said = {name.decode(): value.decode() for name, value in scope["headers"]}
    said |= {"path": f"{scope['raw_path'].decode()}?{scope['query_string'].decode()}", "sha256": digest.hexdigest()}
    return await send({"type": "http.response.body", "body": json.dumps(said).encode()})


uvicorn.run(app, port=int(os.environ["PORT"]), lifespan="off", log_level="warning", ws="websockets-sansio")
