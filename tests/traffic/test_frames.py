"""Frames to rows: stated cases, and the compiled decoder against its twin on mutated frames."""

import random
from collections import Counter
from ipaddress import ip_address

import pytest

from floodline.errors import InputError
from floodline.traffic import record
from floodline.traffic.addresses import address_of
from floodline.traffic.record import CARRIER, PACKET, TCP, UDP
from fuzz.mutation import mutated
from tests.traffic import craft, twin
from tests.traffic.cases import LINK_HEADERS, PACKETS, VLAN, WRAPPINGS, sound_frame
from tests.traffic.craft import SYN_FRAME, SYN_PACKET, TUNNELS, ethernet, ipv4, ipv6, tcp, udp


@pytest.fixture
def decode(tmp_path):
    return lambda *frames, link=1: craft.read(craft.saved(tmp_path / "a", craft.pcap(frames, link=link)))[0]


@pytest.mark.parametrize(("packet", "expected"), PACKETS.values(), ids=PACKETS)
def test_fields(decode, packet, expected):
    [row] = decode(ethernet(packet))
    assert {name: row[name] for name in expected} == expected


def test_addresses_of_both_families(decode):
    rows = decode(SYN_FRAME, ethernet(ipv6(TCP, tcp())))
    found = [
        address_of(row[f"{end}_high"], row[f"{end}_low"]) for row in rows for end in ("source", "destination")
    ]
    assert found == [*map(ip_address, (craft.SENDER, craft.TARGET, craft.SENDER6, craft.TARGET6))]


@pytest.mark.parametrize("link", LINK_HEADERS)
def test_every_link_type_gives_the_same_row(decode, link):
    assert decode(LINK_HEADERS[link] + SYN_PACKET, link=link) == decode(SYN_FRAME)


@pytest.mark.parametrize(("ether_type", "tags", "wrapping"), WRAPPINGS.values(), ids=WRAPPINGS)
def test_tags_change_only_the_wrapping(decode, ether_type, tags, wrapping):
    assert decode(ethernet(tags + SYN_PACKET, ether_type)) == [decode(SYN_FRAME)[0] | {"wrapping": wrapping}]


@pytest.mark.parametrize("wrap", TUNNELS.values(), ids=TUNNELS)
def test_a_tunnel_gives_the_packet_and_then_its_carrier(decode, wrap):
    inner, carrier = decode(ethernet(wrap(SYN_PACKET)))
    assert inner == decode(SYN_FRAME)[0] | {"tunnel_depth": 1}
    assert (carrier["kind"], carrier["tunnel_depth"], carrier["packet"]) == (CARRIER, 0, wrap(SYN_PACKET))


def test_tunnels_full_of_noise_stay_plain_packets(decode):
    noise = random.Random(1)
    rows = decode(*(ethernet(TUNNELS["gre"](noise.randbytes(100))) for _ in range(2000)))
    assert [(row["kind"], row["protocol"]) for row in rows] == [(PACKET, record.GRE)] * 2000


def test_only_a_mirror_may_hold_less_than_a_whole_packet(decode):
    start = ipv4(UDP, udp(bytes(900)))[:60]
    assert decode(ethernet(TUNNELS["erspan-2"](start)))[0]["ip_length"] == 928
    assert len(decode(ethernet(TUNNELS["gre"](start)))) == 1


def test_endless_nesting_is_opened_four_deep(decode):
    packet = SYN_PACKET
    for _ in range(2000):
        packet = TUNNELS["gre"](packet)
    found = [(row["tunnel_depth"], row["kind"]) for row in decode(ethernet(packet))]
    assert found == [(4, PACKET), (3, CARRIER), (2, CARRIER), (1, CARRIER), (0, CARRIER)]


def test_endless_tags_are_counted_as_such(decode):
    with pytest.raises(InputError, match="1 too-many-tags"):
        decode(ethernet(VLAN * 10_000, 0x8100))


@pytest.mark.parametrize(("snap", "known"), [(34, 4), (38, 5), (49, 5), (50, 15)])
def test_a_snap_length_leaves_what_is_known(decode, snap, known):
    [row] = decode(ethernet(ipv4(TCP, tcp(bytes(1000))))[:snap])
    assert (row["known"], row["ip_length"], row["captured"]) == (known, 1040, snap - 14)


def mutated_frame(chance, link):
    frame = sound_frame(chance, link)
    return mutated(frame, chance)[: len(frame)], len(frame)


@pytest.mark.parametrize("link", [1, *LINK_HEADERS])
def test_mutated_frames_decode_as_the_twin_does(tmp_path, link):
    chance = random.Random(link)
    frames = [mutated_frame(chance, link) for _ in range(12_000 if link == 1 else 1000)]
    expected, skipped = [], Counter()
    for time, (frame, wire) in enumerate(frames):
        try:
            expected += [row | {"time": 1000 * time} for row in twin.rows_of(frame, wire, link)]
        except twin.NoRowError as reason:
            skipped[str(reason)] += 1
    records = b"".join(craft.pcap_record(frame, time, wire=wire) for time, (frame, wire) in enumerate(frames))
    rows, summary = craft.read(craft.saved(tmp_path / "a", craft.pcap([], link=link) + records))
    for row, twin_row in zip(rows, expected, strict=True):
        assert row == twin_row
    assert (summary.frames, summary.records, summary.skipped) == (len(frames), len(rows), skipped)
