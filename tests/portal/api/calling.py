from django.test import Client

from accounts import tokens


class Caller:
    """Gives the JSON of an answer that has the status expected."""

    def __init__(self, user, **token):
        self.client = Client(headers={"Authorization": f"Bearer {tokens.issue_token(user, **token)}"})

    def __call__(self, line, body=None, status=None, **options):
        method, route = line.split(" ", 1)
        if method != "GET":
            options = {"data": {} if body is None else body, "content_type": "application/json"} | options
        response = getattr(self.client, method.lower())(f"/api/v1/{route}", **options)
        assert response.status_code == status if status else response.status_code < 300, response.text
        if response.streaming:
            return b"".join(response)
        return response.json() if response.content else None

    def items(self, route, field):
        return [each[field] for each in self(f"GET {route}")["items"]]

    def refusal(self, line, body=None, status=422, **options):
        error = self(line, body, status, **options)
        assert set(error) == {"code", "detail"}
        return f"{error['code']}: {error['detail']}"
