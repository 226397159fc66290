import asyncio
import json

from portal import callers


def scope(path="/api/v1/files", **headers):
    return {"path": path, "headers": [(name.encode(), value.encode()) for name, value in headers.items()]}


def test_a_flood_from_one_token_is_bounded_and_leaves_others_their_places():
    async def flood():
        gate, answered, working, refusals = callers.Callers(), asyncio.Event(), [], []

        async def call(name, request):
            async def application(*_arguments):
                working.append(name)
                await answered.wait()

            try:
                await gate.answer(application, request, None, None)
            except callers.TooMany:
                refusals.append(name)

        requests = [("flood", scope(authorization="Bearer a"))] * 1000
        requests += [("token", scope(authorization="Bearer b")), ("page", scope("/jobs/", cookie="sessionid=c"))]
        calls = [asyncio.create_task(call(*each)) for each in requests]
        await asyncio.sleep(0)
        assert working == ["flood"] * callers.AT_ONCE + ["token", "page"]
        answered.set()
        await asyncio.gather(*calls)
        return working, refusals

    working, refusals = asyncio.run(flood())
    assert (working.count("flood"), len(refusals)) == (callers.MAX_OPEN, 1000 - callers.MAX_OPEN)


def test_a_long_download_holds_no_place():
    async def downloads():
        gate, started = callers.Callers(), []

        async def send(message):
            started.append(message)

        async def application(_scope, _receive, send):
            await send("start")
            await asyncio.Event().wait()

        request = scope(authorization="Bearer a")
        calls = [asyncio.create_task(gate.answer(application, request, None, send)) for _ in range(20)]
        await asyncio.sleep(0)
        return len(started), len(calls)

    assert asyncio.run(downloads()) == (20, 20)


def test_a_refused_program_is_told_when_to_try_again(monkeypatch):
    from portal import asgi

    sent = []

    async def send(message):
        sent.append(message)

    monkeypatch.setattr(callers, "MAX_OPEN", 0)
    asyncio.run(asgi.application(scope(authorization="Bearer a") | {"type": "http"}, None, send))
    assert sent[0]["status"] == 429
    assert (b"retry-after", b"5") in sent[0]["headers"]
    assert json.loads(sent[1]["body"])["code"] == "too_many"
