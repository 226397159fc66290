"""The proxy carries HTTP and WebSockets between a browser and a session. It is plain ASGI, in front of Django."""
