"""A page gets a worker's error as it would get its own."""

import pytest

from core import worker_calls
from jobs import remote_calls
from schedulers import https
from schedulers.errors import OutcomeUnknown, Refused, Unavailable


@pytest.mark.parametrize(
    "error", [Refused("No."), Refused("No.", field="gpus"), Unavailable("Down."), OutcomeUnknown("No answer.")]
)
def test_an_error_still_says_whether_the_request_can_have_arrived(settings, monkeypatch, error):
    def fail(_cluster_name):
        raise error

    call, settings.BROKER_URL = remote_calls.operate_there, "redis://unused"
    monkeypatch.setattr(remote_calls, "_backend", fail)
    monkeypatch.setattr(worker_calls, "_is_in_a_task", lambda: False)
    monkeypatch.setattr(worker_calls, "_result_of", lambda task, _seconds: call.answer(*task.arguments))
    with pytest.raises(type(error), match=str(error)) as raised:
        call("ray", "ada", "cancel", "7", "", 0)
    assert vars(raised.value) == vars(error)


@pytest.mark.parametrize("act", [remote_calls.operate_there, remote_calls.delete])
def test_a_page_waits_for_an_act_longer_than_the_worker_waits_for_the_cluster(act):
    assert act._wait_seconds > https.TIMEOUT.connect + https.TIMEOUT.read
