import asyncio
import json

from portal import callers


def scope(path="/api/v1/files", **headers):
    return {"path": path, "headers": [(name.encode(), value.encode()) for name, value in headers.items()]}


def test_a_flood_from_one_token_is_bounded_and_leaves_others_their_places():
    async def flood():
        gate, answered, working, refusals = callers.Callers(), asyncio.Event(), [], []

        async def call(name, request):
            try:
                async with gate.place(request):
                    working.append(name)
                    await answered.wait()
            except callers.TooMany as refusal:
                refusals.append(refusal.response)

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
    assert (refusals[0].status_code, json.loads(refusals[0].content)["code"]) == (429, "too_many")
