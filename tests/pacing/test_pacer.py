from ipaddress import ip_address
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from floodline.detection.detector import Detector
from floodline.detection.scoring.judge import ModelJudge
from floodline.traffic.addresses import halves
from floodline.traffic.flow_record import FLOW_RECORD
from floodline.traffic.pacing import replay
from floodline.traffic.pacing.files import replayed
from floodline.traffic.pacing.pacer import Pacer
from floodline.traffic.record import (
    ACK,
    FIN,
    KNOWN_FLAGS,
    KNOWN_PORTS,
    PSH,
    RECORD,
    SAMPLED,
    SECOND,
    SYN,
    TCP,
    UDP,
    UNFOLDED,
    Batch,
)

NOW = 1_700_000_000 * SECOND
NEVER = NOW + 10**6 * SECOND
CLIENT, SERVER = (halves(ip_address(text))[1] for text in ("198.51.100.1", "192.0.2.10"))
WHOLE = SYN | ACK | PSH | FIN


def records(count=1, **fields):
    flows = np.zeros(count, FLOW_RECORD)
    usual = {"arrival": NOW, "source_low": CLIENT + np.arange(count), "destination_low": SERVER}
    usual |= {"packets": 1, "bytes": 60, "sampling": 1, "protocol": TCP, "tcp_flags": SYN}
    usual |= {"source_port": 40000, "destination_port": 443, "known": KNOWN_PORTS | KNOWN_FLAGS}
    for name, value in (usual | fields).items():
        flows[name] = value
    return flows


def answers(flows, **fields):
    back = flows.copy()
    for part in ("low", "port"):
        back[f"source_{part}"], back[f"destination_{part}"] = (
            flows[f"destination_{part}"],
            flows[f"source_{part}"],
        )
    for name, value in fields.items():
        back[name] = value
    return back


def joined(batches):
    return np.concatenate([np.zeros(0, RECORD), *(batch.rows.copy() for batch in batches)]).astype(RECORD)


def paced(*flows, pacer=None):
    pacer = pacer or Pacer()
    for each in flows:
        pacer.add(each)
    return joined(pacer.release(NEVER))


def each_second(rows, weights=1):
    return np.bincount((rows["time"] - rows["time"].min()) // SECOND, rows["packets"] * np.float64(weights))


def incidents_in(rows):
    detector = Detector(ModelJudge())
    return detector.feed(Batch(rows, np.frombuffer(b"", np.uint8))) + detector.finish()


def test_a_day_long_record_counts_at_its_true_rate():
    rows = paced(records(packets=900_000, bytes=1_300_000_000, duration=22 * 3600 * SECOND, tcp_flags=ACK))
    bytes_a_second = each_second(rows, rows["ip_length"])
    assert bytes_a_second.mean() == pytest.approx(1.3e9 / (22 * 3600), rel=0.01)
    assert bytes_a_second.max() < 2 * bytes_a_second.mean()
    assert NOW <= rows["time"][0] <= NOW + SECOND
    assert not incidents_in(rows)


def test_a_flow_that_is_exported_every_minute_is_steady():
    minute = {"packets": 500_000, "bytes": 750_000_000, "duration": 60 * SECOND, "tcp_flags": ACK | PSH}
    rows = paced(records(4, source_low=CLIENT, arrival=NOW + 60 * SECOND * np.arange(4), **minute))
    assert each_second(rows, 8 * rows["ip_length"]) == pytest.approx([100e6] * 240, rel=0.11)
    assert not incidents_in(rows)


@pytest.mark.parametrize("timeout", [0, 15, 300])
def test_a_flush_is_spread_over_the_time_that_it_covers(timeout):
    ages = np.random.default_rng(0).permutation(6000) * SECOND // 100 + timeout * SECOND
    rows = paced(*(records(6000, age=ages, arrival=NOW + minute * 60 * SECOND) for minute in range(3)))
    assert rows["packets"].sum() == 18_000
    assert rows["time"].min() >= NOW
    assert np.median(each_second(rows)) == 100
    assert each_second(rows).max() <= 200


def test_a_steady_exporter_is_not_kept_waiting():
    rows = paced(records(5000, age=15 * SECOND, arrival=NOW + np.arange(5000) * SECOND // 1000))
    assert rows["time"].max() < NOW + 5.3 * SECOND


def test_a_connection_unfolds_in_order_though_its_answer_comes_first():
    asks = records(packets=6, bytes=720, duration=3 * SECOND, tcp_flags=WHOLE, arrival=NOW + SECOND // 2)
    rows = paced(answers(asks, packets=4, bytes=2500, arrival=NOW), asks)
    told = [(row["source_low"] == CLIENT, row["tcp_flags"]) for row in rows]
    assert told[:4] == [(True, SYN), (False, SYN | ACK), (True, ACK | PSH), (False, ACK | PSH)]
    assert rows["time"][3] - rows["time"][0] < SECOND // 20
    assert [flags for _, flags in told[-2:]] == [FIN | ACK] * 2
    assert rows["ip_length"] @ rows["packets"] == 3220
    assert (rows["known"] & (UNFOLDED | SAMPLED) == UNFOLDED).all()


def test_a_resolvers_answers_are_no_amplification_though_they_are_exported_first():
    questions = answers(records(8000, protocol=UDP, tcp_flags=0, source_port=53, destination_port=40000))
    questions["arrival"], questions["age"] = NOW + np.arange(8000) * SECOND // 2000, 15 * SECOND
    early = answers(questions, bytes=1200, arrival=questions["arrival"] - SECOND // 2)
    both = np.concatenate([early, questions]).astype(FLOW_RECORD)
    assert not incidents_in(paced(np.sort(both, order="arrival")))
    assert incidents_in(paced(early))[0].vectors[0].name == "dns-amplification"


def test_sampled_records_give_a_row_for_each_sample():
    rows = paced(records(packets=5, bytes=300, duration=SECOND, sampling=4096))
    assert rows["packets"].tolist() == [4096] * 5
    assert (rows["known"] & SAMPLED).all()


@pytest.mark.parametrize("duration", [0, -5 * SECOND, 1])
def test_a_large_record_without_a_duration_is_no_burst(duration):
    rows = paced(records(packets=600_000, bytes=9 * 10**8, duration=duration, tcp_flags=ACK))
    assert each_second(rows).max() <= 11_000


@given(
    packets=st.integers(1, 3000),
    length=st.floats(40, 1500),
    flags=st.integers(0, 255),
    seconds=st.floats(0, 30),
    port=st.sampled_from([80, 50000]),
)
def test_rows_add_up_to_their_record(packets, length, flags, seconds, port):
    size = int(packets * length)
    flow = records(packets=packets, bytes=size, tcp_flags=flags, duration=seconds * SECOND, source_port=port)
    rows = paced(flow, pacer=Pacer(capacity=16))
    assert rows["packets"].sum() == packets
    assert 0 <= size - int(rows["ip_length"] @ rows["packets"]) <= packets
    assert (rows["ip_length"] >= 40 + rows["payload_length"].astype(int)).all()
    assert (np.diff(rows["time"]) >= 0).all()


def test_random_bytes_give_bounded_rows():
    flows = np.frombuffer(np.random.default_rng(1).bytes(40 * FLOW_RECORD.itemsize), FLOW_RECORD).copy()
    flows["arrival"] = NOW
    rows = paced(flows)
    assert NOW <= rows["time"].min() <= rows["time"].max() < NOW + 2000 * SECOND
    assert rows["ip_length"].max() < 1 << 17


def mixed(count):
    random = np.random.default_rng(2)
    packets = random.integers(1, 30, count)
    times = {name: random.integers(0, 5 * SECOND, count) for name in ("age", "duration")}
    arrival = NOW + np.sort(random.integers(0, 3 * SECOND, count))
    return records(count, packets=packets, bytes=packets * 300, tcp_flags=WHOLE, arrival=arrival, **times)


def test_the_cuts_between_calls_change_nothing():
    flows, pacer, parts = mixed(4000), Pacer(), []
    for first, after in pairwise([*range(0, 4000, 37), 4000]):
        parts.append(joined(pacer.release(int(flows["arrival"][first]))))
        pacer.add(flows[first:after])
    whole = paced(flows)
    assert (np.concatenate([*parts, paced(pacer=pacer)]) == whole).all()
    assert (np.maximum.accumulate(whole["time"]) - whole["time"]).max() < SECOND // 200


def test_a_crowded_pacer_scales_its_counts_and_says_so():
    pacer = Pacer(capacity=1 << 14)
    pacer.add(records(200_000))
    rows = joined(pacer.release(NOW + 5 * SECOND))
    assert rows["packets"].sum() == pytest.approx(200_000, rel=0.1)
    assert "estimates" in pacer.health().troubles["crowded"]
    assert not len(paced(pacer=pacer))
    assert not pacer.health().troubles


def test_it_goes_on_after_the_clock_is_set_back():
    pacer = Pacer()
    assert not list(pacer.release(NOW + 3600 * SECOND))
    assert not list(pacer.release(NOW))
    pacer.add(records())
    assert len(joined(pacer.release(NOW + SECOND))) == 1


def test_files_in_any_order_play_at_their_own_times(monkeypatch):
    monkeypatch.setattr(replay, "_RUN", 5000)
    starts = NOW + np.random.default_rng(3).permutation(50_000) * SECOND // 1000
    flows = records(50_000, arrival=starts + 7 * SECOND, age=7 * SECOND)
    sample = np.zeros(1, RECORD)
    sample["time"], sample["offset"], sample["captured"] = NOW + 20 * SECOND + 1, 2, 3
    reports = [*np.split(flows, 50), Batch(sample, np.frombuffer(b"..abc..", np.uint8))]
    times, captured = [], []
    for batch in replayed(reports, []):
        times += batch.rows["time"].tolist()
        captured += [
            batch.data[row["offset"] :][:3].tobytes() for row in batch.rows[batch.rows["captured"] > 0]
        ]
    assert times == sorted([*starts.tolist(), NOW + 20 * SECOND + 1])
    assert captured == [b"abc"]


@pytest.mark.parametrize("is_asked", [True, False])
def test_a_file_may_begin_with_answers_from_servers_that_the_host_goes_on_asking(is_asked):
    number, exchange = np.arange(6000), {"protocol": UDP, "tcp_flags": 0, "destination_port": 53}
    ends = {"source_low": SERVER, "source_port": 20000 + number, "destination_low": CLIENT + number % 20}
    questions = records(6000, arrival=NOW + number * SECOND // 4000, **exchange, **ends)
    replies = answers(questions, bytes=1400)
    replies["source_low"][:800] += np.uint64(0 if is_asked else 1000)
    rows = joined(replayed([questions[800:], replies], []))
    assert (rows["source_port"] == 53).sum() == (5200 if is_asked else 6000)
    assert not (is_asked and incidents_in(rows))


@pytest.mark.parametrize(("seconds", "count"), [(1, 1), (30, 59)])
def test_a_light_flow_takes_few_rows(seconds, count):
    size = {"packets": 10 * seconds, "bytes": 1000 * seconds, "duration": seconds * SECOND}
    rows = paced(records(protocol=UDP, tcp_flags=0, **size))
    assert len(rows) == count
    assert np.median(each_second(rows)) == 10


def test_a_heavy_flow_sends_one_packet_before_it_is_answered():
    upload = records(packets=90_000, bytes=9 * 10**7, duration=SECOND, protocol=UDP, tcp_flags=0)
    rows = paced(upload, answers(upload, packets=9000, bytes=540_000))
    assert rows[["source_low", "packets"]][:2].tolist() == [(CLIENT, 1), (SERVER, 1)]
    assert not incidents_in(rows)


@pytest.mark.parametrize("is_tunnel", [True, False])
def test_later_fragments_count_with_the_flow_between_their_hosts(is_tunnel):
    size = {"packets": 5000, "duration": 5 * SECOND, "protocol": UDP, "tcp_flags": 0}
    tunnels = records(20, bytes=7_500_000, source_port=4500, destination_port=4500, **size)
    fragments = records(20, bytes=500_000, source_port=0, destination_port=0, **size)
    found = incidents_in(paced(fragments, *([tunnels, answers(tunnels)] if is_tunnel else [])))
    assert [each.vectors[0].name for each in found] == ([] if is_tunnel else ["fragment-flood"])
