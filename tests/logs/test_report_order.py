import numpy as np
import pytest

from floodline.errors import InputError
from floodline.traffic import report_order
from floodline.traffic.record import ACK, FIN, FLOW_RECORD, SECOND, SYN

NOON = 1_700_000_000 * SECOND


def flows(count, **fields):
    rows = np.zeros(count, FLOW_RECORD)
    for name, value in ({"arrival": NOON, "packets": 1, "bytes": 40} | fields).items():
        rows[name] = value
    return rows


def ordered(*parts):
    return np.concatenate(list(report_order.in_order(parts)))


def test_any_order_is_sorted_across_runs(monkeypatch):
    monkeypatch.setattr(report_order, "_RUN", 3000)
    times = NOON + np.random.default_rng(0).permutation(100_000)
    assert np.array_equal(ordered(*np.split(flows(len(times), arrival=times), 50))["arrival"], np.sort(times))


def test_a_long_flow_is_reported_each_minute():
    pieces = ordered(flows(1, duration=180 * SECOND, packets=301, bytes=30_100, tcp_flags=SYN | ACK | FIN))
    assert ((pieces["arrival"] - NOON) // SECOND).tolist() == [-120, -60, 0]
    assert pieces["tcp_flags"].tolist() == [SYN | ACK, ACK, ACK | FIN]
    assert (pieces["packets"].sum(), pieces["bytes"].sum()) == (301, 30_100)


def test_a_record_that_a_router_sent_is_left_whole():
    sent = flows(1, duration=180 * SECOND, packets=300, age=SECOND)
    assert ordered(sent).tolist() == sent.tolist()


def test_a_few_long_flows_do_not_move_the_start_of_a_log():
    found = ordered(flows(100), flows(1, arrival=NOON + SECOND, duration=3600 * SECOND, packets=6000))
    assert found["arrival"].min() == NOON
    assert (found["arrival"] - found["age"] - found["duration"]).min() == NOON - 3599 * SECOND


def test_a_fault_comes_after_what_was_read():
    def damaged():
        yield flows(5)
        raise InputError("cut short")

    found = report_order.in_order(damaged())
    assert len(next(found)) == 5
    with pytest.raises(InputError, match="cut short"):
        next(found)
