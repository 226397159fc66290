"""Following a log that has timestamps and no offsets."""

from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from schedulers.kubernetes import logs

START = datetime(2026, 1, 1, tzinfo=UTC)
# Times repeat, and go back a little, as those of stdout and stderr do.
LINES = st.lists(
    st.tuples(st.integers(-1, 2), st.binary(max_size=6).filter(lambda text: b"\n" not in text)), max_size=12
)


@given(LINES, st.lists(st.integers(0, 90), max_size=5), st.integers(1, 50))
def test_reading_a_growing_log_gives_each_byte_once(lines, lengths, piece):
    whole, place, read = b"".join(text + b"\n" for _step, text in lines), logs.Place(), b""
    for length in [*sorted(lengths), len(whole)]:
        served, moment, left = b"", START, length
        for step, text in lines:
            moment += timedelta(milliseconds=step)
            if left > 0:
                served += moment.strftime("%Y-%m-%dT%H:%M:%S.%f123Z ").encode() + (text + b"\n")[:left]
            left -= len(text) + 1
        pieces = [served[start : start + piece] for start in range(0, len(served), piece)]
        read += b"".join(logs.unseen(logs._lines(pieces), place, if_cut=b"CUT"))
        assert read == whole[:length]


def test_the_kubelets_own_complaint_is_not_taken_for_output():
    assert list(logs._lines([b"unable to retrieve container logs for containerd://1f"])) == []
