from urllib.parse import urlencode
from uuid import uuid4

from asgiref.sync import async_to_sync


class Folder:
    """A new folder of Alice's, through her browser and, as `path`, directly."""

    def __init__(self, client, home):
        self.client, self.name = client, uuid4().hex
        assert client.post("/files/", {"action": "folder", "name": self.name}).status_code == 302
        self.path = home / self.name

    def url(self, view, path="", **query):
        return f"/files/{view}?{urlencode({'path': f'{self.name}/{path}', **query})}"

    def get(self, view, path="", **query):
        return self.client.get(self.url(view, path, **query))

    def change(self, view, path, action, name=""):
        response = self.client.post(self.url(view, path), {"action": action, "name": name})
        return "" if response.status_code == 302 else str(response.context["trouble"])

    def send(self, name, data, **query):
        query = {"name": name, "token": "a" * 32, "size": len(data), "offset": 0} | query
        return self.client.post(self.url("upload/", **query), data, content_type="application/octet-stream")

    def download(self, path, **query):
        response = self.get("download/", path, **query)

        async def gather():
            return b"".join([piece async for piece in response.streaming_content])

        return response, async_to_sync(gather)()
