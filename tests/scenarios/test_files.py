"""Written captures, checked by tshark and by Floodline's own reader."""

import numpy as np
import pytest

from floodline.scenarios import ATTACKS, ORDINARY, START, generate, load_recording, overlay, write
from floodline.scenarios.packets import TUNNELS
from floodline.tables.labels import read_labels
from floodline.traffic.record import PACKET, SECOND
from tests.scenarios.readers import assert_same, decoded, tshark

CHECKSUMS = [f"{protocol}.check_checksum:TRUE" for protocol in ("ip", "tcp", "udp")]
BAD_CHECKSUM = " || ".join(f"{each}.checksum.status == 0" for each in ("ip", "tcp", "udp", "icmp", "icmpv6"))
BAD_HEADER = (
    "ip.bogus_ip_length || ip.bogus_ip_version || ip.bogus_header_length || ipv6.plen_exceeds_framing"
    " || ipv6.bogus_ipv6_version || tcp.bogus_header_length || tcp.option.len.invalid || udp.length.bad"
    " || (_ws.malformed && dns.flags && dns.count.queries == 1)"
)


@pytest.fixture(scope="module", params=[False, True], ids=["ipv4", "ipv6"])
def everything(request, tmp_path_factory):
    """A little of every scenario, in one scene and in one file."""
    names = [name for name in [*ATTACKS, *ORDINARY] if name != "demo"]
    scenes = [generate(name, seed=seed, ipv6=request.param, budget=150) for name in names for seed in (0, 1)]
    scene, path = overlay(*scenes), tmp_path_factory.mktemp("scenes") / "everything.pcap"
    write(scene, path)
    return scene, path


def test_tshark_finds_no_fault_in_any_header(everything):
    scene, path = everything
    sound = tshark(
        path, f"(ip || ipv6) && !({BAD_CHECKSUM} || {BAD_HEADER})", "frame.number", settings=CHECKSUMS
    )
    assert len(sound) == len(scene)


def test_the_reader_decodes_the_rows_that_were_written(everything):
    scene, path = everything
    rows = decoded(path)
    rows = rows[rows["tunnel_depth"] == 0]
    assert_same(rows, scene.rows)
    np.testing.assert_allclose(
        (rows["time"] - int(START.timestamp()) * SECOND) / SECOND, scene.rows["time"], atol=1e-6
    )


def test_a_written_scene_loads_and_writes_again_unchanged(everything, tmp_path):
    _, path = everything
    write(load_recording(path), tmp_path / "again.pcap")
    before, after = decoded(path), decoded(tmp_path / "again.pcap")
    assert_same(after, before)
    assert_same(after, before, ["ip_length", "fragment", "payload_start"])


def test_labels_enclose_the_packets_as_written(tmp_path):
    scene = generate("icmp-flood", pps=500, seconds=3, shape="steady").one_way().delayed(2)
    (label,) = read_labels(write(scene, tmp_path / "flood.pcap"))
    times = decoded(tmp_path / "flood.pcap")["time"]
    assert (str(label.target), label.vector) == ("192.0.2.10/32", "icmp-flood")
    assert (label.start, label.end) == (times[0], times[-1])


def test_dns_questions_are_real(tmp_path):
    write(generate("dns-server", pps=200, seconds=1, opening="running"), tmp_path / "dns.pcap")
    names = tshark(tmp_path / "dns.pcap", "udp.dstport == 53 && !icmp", "dns.qry.name")
    assert len(names) > 100
    assert all(name.endswith(".example") for (name,) in names)


def test_tshark_follows_sequence_numbers(tmp_path):
    write(generate("proxy-backend", pps=500, seconds=1, opening="cold"), tmp_path / "tcp.pcap")
    lost = tshark(
        tmp_path / "tcp.pcap", "tcp.analysis.lost_segment || tcp.analysis.ack_lost_segment", "frame.number"
    )
    assert lost == []


@pytest.mark.parametrize("tunnel", TUNNELS)
def test_a_tunnel_holds_the_same_packets(tunnel, tmp_path):
    scene = overlay(*(generate("syn-flood", pps=50, seconds=1, ipv6=ipv6) for ipv6 in (False, True)))
    write(scene.tunnelled(tunnel), tmp_path / "tunnel.pcap")
    rows = decoded(tmp_path / "tunnel.pcap")
    assert_same(rows[rows["kind"] == PACKET], scene.rows)
    layer = {"qinq": "ieee8021ad && vlan"}.get(tunnel, tunnel)
    assert len(tshark(tmp_path / "tunnel.pcap", f"{layer} && tcp && !({BAD_HEADER})", "frame.number")) == len(
        scene
    )
