"""Samples and flow records in the meter: counted where they belong, with the doubt that they leave."""

import numpy as np
import pytest

from floodline.measure.classes import TrafficClass
from floodline.measure.meter import Meter
from floodline.measure.state import HOST
from floodline.traffic.lenses import Exporter, exported, sampled
from floodline.traffic.record import ACK, RST, SECOND, SYN, TCP, Port
from floodline.traffic.reports import as_batch
from tests.measure.test_meter import windows_of
from tests.plain_traffic import EPOCH, Net, join


def records(rows, **habits):
    return as_batch(exported(rows, Exporter(**habits))).rows


def rises(rows, meter=None):
    return [window["least_rise"] for _, window, _ in windows_of(rows, meter or Meter())]


@pytest.mark.parametrize("flows", [5, 1 << 20])
def test_records_fill_the_seconds_that_their_packets_did(flows):
    net, meter = Net(), Meter()
    times = net.times(2000, 10, 50)
    peers = net.any_of(flows, times)
    rows = net.inbound(times, peers, 1, 17, (123, 4444), 440)
    list(windows_of(records(rows, active_seconds=30, flush_seconds=10), meter))
    first = meter.own_time(EPOCH * SECOND) // SECOND
    [counted] = meter.history(meter.lanes_inside(net.prefix(1)), first, first + 60)
    assert counted == pytest.approx(np.bincount(times.astype(int), minlength=60), abs=300)
    assert counted.sum() == pytest.approx(len(rows), rel=1e-3)


@pytest.mark.parametrize("flush_seconds", [1, 20])
def test_late_and_uneven_records_of_steady_traffic_show_no_rise(flush_seconds):
    net = Net()
    brief, long = net.udp_flood(300, 0, 260, 1), net.streams(2000, 0, 260, 1, flows=300, answer_every=10**9)
    rows = records(join(brief, long), flush_seconds=flush_seconds)
    found = rises(rows[rows["time"] > (EPOCH + 70) * SECOND])  # a collector that starts in mid-traffic
    assert np.isfinite(found).sum() > 5 and np.nanmax(found) < 1.2


def test_a_rise_in_late_records_is_seen_as_they_come():
    net = Net()
    rows = records(sampled(join(net.udp_flood(200, 0, 60, 1), net.udp_flood(4000, 30, 60, 1)), 100, net.rng))
    seen = [
        tick.end - tick.shift for tick, window, _ in windows_of(rows, Meter()) if window["least_rise"] > 3
    ]
    assert 45 < seen[0] / SECOND - EPOCH < 48  # the records wait for the inactive timeout of 15 s


def test_what_a_new_exporter_adds_is_no_rise():
    net = Net()
    old, new = net.udp_flood(1000, 0, 80, 1), net.udp_flood(9000, 40, 80, 1)
    old["ingress"], new["ingress"] = 1, 2
    rows = sampled(join(old, new), 100, net.rng)
    assert np.nanmax(rises(rows, Meter(ports={1: Port("192.0.2.1", 1), 2: Port("192.0.2.1", 2)}))) > 5
    assert np.nanmax(rises(rows, Meter(ports={1: Port("192.0.2.1", 1), 2: Port("192.0.2.2", 1)}))) < 1.5


def test_a_new_exporter_that_adds_little_leaves_a_lane_its_baseline():
    net = Net()
    old, new = net.udp_flood(20_000, 0, 80, 1), net.udp_flood(200, 40, 80, 1)
    elsewhere = net.udp_flood(5000, 30, 80, 70_000)
    old["ingress"], new["ingress"], elsewhere["ingress"] = 1, 2, 2
    meter = Meter(ports={1: Port("192.0.2.1", 1), 2: Port("192.0.2.2", 1)})
    assert np.nanmax(rises(sampled(join(old, new, elsewhere), 100, net.rng), meter)) < 1.5


def test_a_file_that_opens_with_stragglers_shows_no_rise_when_it_gets_going():
    net = Net()

    def every_kind(pps, start, end):
        times = net.times(pps, start, end)
        segments = (
            net.inbound(times, net.any_of(1 << 20, times), 1, TCP, (net.ports(times), 80), 0, flags)
            for flags in (SYN, ACK, RST, SYN | ACK)
        )
        return join(*segments, net.udp_flood(pps, start, end, 1), net.udp_flood(pps, start, end, 1, 50, 53))

    rows = records(join(every_kind(1, 0, 40), every_kind(500, 40, 45)), inactive_seconds=0.1)
    assert not np.nanmax([0, *rises(rows)]) > 1.5


def test_one_sample_at_a_huge_rate_is_no_evidence():
    net = Net()
    rows = sampled(net.udp_flood(20_000, 0, 10, 1), 1000, net.rng)
    rows["packets"][100] = 1 << 19
    found = [window for _, window, _ in windows_of(rows, Meter())]
    assert found and max(window["least_pps"] for window in found) < 20_000


def test_the_lower_bound_of_a_rate_holds():
    net, meter = Net(), Meter()
    flood = net.udp_flood(60_000, 0, 20, lambda times: net.any_of(30, times) << 16)
    found = [
        window["least_pps"]
        for _, window, _ in windows_of(sampled(flood, 100, net.rng), meter)
        if meter.lanes[window["lane"]]["level"] == HOST
    ]
    assert len(found) > 100 and np.mean(np.array(found) > 2000) < 0.03 and np.median(found) > 1000


def test_a_connections_record_counts_its_one_syn_apart():
    net, meter = Net(), Meter()
    list(windows_of(records(net.visits(100, 0, 10, 1)), meter))
    lanes, now = meter.lanes_inside(net.prefix(1)), meter.now // SECOND
    counted = dict(
        zip(
            map(meter.traffic_class, lanes), meter.history(lanes, now - 100, now + 1).sum(axis=1), strict=True
        )
    )
    assert counted == pytest.approx({TrafficClass.SYN: 1000, TrafficClass.REQUEST: 3000}, rel=0.01)


def test_each_exporters_delay_is_learned_apart():
    net = Net()
    quick, slow = net.udp_flood(100, 0, 20, 1), net.udp_flood(100, 0, 20, 2)
    quick["ingress"], slow["ingress"] = 1, 2
    meter = Meter(ports={1: Port("192.0.2.1", 1), 2: Port("192.0.2.2", 1)})
    list(windows_of(join(records(quick, inactive_seconds=1), records(slow, inactive_seconds=30)), meter))
    assert meter.delays() == pytest.approx({"192.0.2.1": 2, "192.0.2.2": 31}, abs=0.6)
