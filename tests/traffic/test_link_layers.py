"""Floods in firewall logs, in mirrors and behind extension headers, and what only the link layer shows."""

import random
import subprocess
from ipaddress import ip_address, ip_network

import pytest

import floodline
from floodline.traffic.record import UDP
from tests.needs import program, real_data
from tests.rules.test_bpf import picked_by_tcpdump
from tests.traffic import craft

ROUTER, SERVER, GROUP = b"\2\0\0\0\0\1", b"\2\0\0\0\0\2", b"\1\0\x5e\1\2\3"


def unpacked(name, tmp_path):
    content = subprocess.check_output([program("zstd"), "-dc", real_data(f"{name}.pcap.zst")])
    return craft.saved(tmp_path / "capture.pcap", content)


@pytest.mark.parametrize(
    ("name", "target", "vector", "pps"),
    [
        *((name, "192.0.2.10", "ntp-amplification", 1000) for name in ("nflog", "pflog", "tzsp")),
        ("ipv6-hop-by-hop", "2001:db8::10", "icmp-flood", 10_000),
    ],
)
def test_the_flood_is_found(name, target, vector, pps):
    [incident] = floodline.detect(real_data(f"cases/{name}.pcap.zst")).incidents
    assert (incident.target, incident.vectors[0].name) == (ip_network(target), vector)
    assert incident.peak_pps == pytest.approx(pps, rel=0.25)


def test_the_filter_matches_a_flood_behind_an_extension_header(tmp_path):
    capture = unpacked("cases/ipv6-hop-by-hop", tmp_path)
    detection = floodline.detect(capture)
    [incident] = detection.incidents
    assert len(picked_by_tcpdump(capture, incident.filter.bpf)) == detection.input.frames


def frame(to, sender, source, destination, source_port, port, size):
    packet = craft.ipv4(UDP, craft.udp(bytes(size), port=port, source_port=source_port), to=destination)
    return to + sender + b"\x08\0" + packet[:12] + ip_address(source).packed + packet[16:]


def detected(tmp_path, frames, **options):
    """At 2,000 frames a second."""
    capture = craft.saved(tmp_path / "a.pcap", craft.pcap(frames, range(0, 500 * len(frames), 500)))
    return floodline.detect(capture, **options).incidents


@pytest.mark.parametrize(("to", "victims"), [(SERVER, ["230.1.2.3/32"]), (GROUP, [])])
def test_an_address_in_the_multicast_range_is_a_victim_only_behind_a_unicast_mac(tmp_path, to, victims):
    frames = [frame(to, ROUTER, f"198.51.100.{n % 200}", "230.1.2.3", 123, 4444, 440) for n in range(8000)]
    assert [str(incident.target) for incident in detected(tmp_path, frames)] == victims


@pytest.mark.parametrize(
    ("to", "sender", "victims"), [(ROUTER, SERVER, ["203.0.113.9/32"]), (SERVER, ROUTER, [])]
)
def test_forged_sources_are_outgoing_only_from_the_inside(tmp_path, to, sender, victims):
    rng, frames = random.Random(0), []
    for _ in range(80):
        frames.append(frame(SERVER, ROUTER, craft.SENDER, craft.TARGET, 40000, 53, 30))
        frames.append(frame(ROUTER, SERVER, craft.TARGET, craft.SENDER, 53, 40000, 90))
        forged = [0xC6120000 + rng.getrandbits(17) for _ in range(98)]
        frames += [frame(to, sender, source, "203.0.113.9", 123, 4444, 440) for source in forged]
    incidents = detected(tmp_path, frames, protect="192.0.2.0/24", outgoing=True)
    assert [str(incident.target) for incident in incidents] == victims


def test_a_recorded_flood_with_a_forged_source_is_outgoing():
    capture, site = real_data("lab/outgoing-forged.pcap.zst"), ["198.18.0.0/20", "203.0.113.0/24"]
    [incident] = floodline.detect(capture, protect=site, outgoing=True).incidents
    assert (str(incident.target), incident.vectors[0].name) == ("198.18.129.201/32", "udp-flood")
    assert incident.sender
    assert not floodline.detect(capture, protect=site).incidents
