"""Floods as common tools send them, and their ordinary look-alikes, with no quiet start."""

import numpy as np
import pytest

from floodline.rules.match import matches
from floodline.traffic.record import ACK, TCP, UDP
from tests.plain_traffic import Net, detect_in, join, verdicts


def pings(net, pps, sources, sizes, seconds=2):
    times = net.times(pps, 0, seconds)
    ends = net.any_of(sources, times), 1, net.icmp, (7, 7), net.rng.integers(*sizes, len(times))
    reply = 0 if net.version == 4 else 129
    return join(
        net.inbound(times, *ends, icmp_type=net.echo_request),
        net.outbound(times + 1e-4, *ends, icmp_type=reply),
    )


@pytest.mark.parametrize("pps", [2000, 20_000])
@pytest.mark.parametrize("sizes", [(0, 1), (56, 57), (0, 1400)], ids=["empty", "usual", "varying"])
def test_a_ping_flood_from_one_host_is_found_though_it_is_answered(net, pps, sizes):
    assert verdicts(detect_in(pings(net, pps, 1, sizes))) == [(net.prefix(1), {"icmp-flood"})]


@pytest.mark.parametrize(("pps", "monitors"), [(100, 1), (150, 5), (500, 1000)])
def test_ping_monitors_are_no_flood(net, pps, monitors):
    assert detect_in(pings(net, pps, monitors, (56, 57), seconds=8)) == []


def test_one_host_with_a_socket_for_each_thread_is_found(net):
    times = net.times(20_000, 0, 1)
    rows = net.inbound(times, 1, 1, UDP, (net.any_of(10, times, 50_000), 80), 32)
    assert verdicts(detect_in(rows)) == [(net.prefix(1), {"udp-flood"})]


def test_empty_datagrams_to_the_dns_port_are_a_udp_flood(net):
    times = net.times(20_000, 0, 1)
    rows = net.inbound(times, 1, 1, UDP, (1024 + np.arange(len(times)), 53))
    assert verdicts(detect_in(rows)) == [(net.prefix(1), {"udp-flood"})]


@pytest.mark.parametrize("viewers", [1, 100])
def test_the_acknowledgements_of_downloads_are_no_flood_in_one_direction(net, viewers):
    times = net.times(20_000, 0, 4)
    peer = net.any_of(viewers, times)
    assert detect_in(net.inbound(times, peer, 1, TCP, (40_000 + peer, 443), 0, ACK, 12)) == []


def test_a_few_errors_beside_reflection_do_not_cost_the_target_all_icmp():
    net = Net()

    def icmp(pps, kind):
        times = net.times(pps, 0, 2)
        return net.inbound(times, net.any_of(5000, times), 1, net.icmp, (0, 0), 28, icmp_type=kind)

    attack = join(net.udp_flood(20_000, 0, 2, 1, source_port=123, payload=440), icmp(1200, 3), icmp(200, 11))
    [incident] = detect_in(attack)
    rules = [each.rule for each in incident.filter.rules]
    assert np.any([matches(rule, attack) for rule in rules], axis=0).mean() > 0.98
    assert not any(matches(rule, icmp(10, net.echo_request)).any() for rule in rules)
