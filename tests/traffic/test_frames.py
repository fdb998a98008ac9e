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
    [row] = decode(LINK_HEADERS[link] + SYN_PACKET, link=link)
    assert row == decode(SYN_FRAME)[0] | {"link": row["link"]}


@pytest.mark.parametrize(("ether_type", "tags", "wrapping"), WRAPPINGS.values(), ids=WRAPPINGS)
def test_tags_change_only_the_wrapping(decode, ether_type, tags, wrapping):
    assert decode(ethernet(tags + SYN_PACKET, ether_type)) == [decode(SYN_FRAME)[0] | {"wrapping": wrapping}]


@pytest.mark.parametrize("wrap", TUNNELS.values(), ids=TUNNELS)
def test_a_tunnel_gives_the_packet_and_then_its_carrier(decode, wrap):
    inner, carrier = decode(ethernet(wrap(SYN_PACKET)))
    assert inner == decode(SYN_FRAME)[0] | {"tunnel_depth": 1, "link": 0}
    assert (carrier["kind"], carrier["tunnel_depth"], carrier["packet"]) == (CARRIER, 0, wrap(SYN_PACKET))
    assert carrier["link"] == decode(SYN_FRAME)[0]["link"]


@pytest.mark.parametrize("order", "<>")
def test_nflog_in_either_byte_order_and_from_a_bridge(decode, order):
    def logged(family, ether_type):
        return craft.nflog([(1, ether_type + bytes(2)), (10, b"abcde"), (9, SYN_PACKET)], family, order)

    rows = decode(logged(2, bytes(2)), logged(7, b"\x08\0"), logged(7, b"\x08\6"), link=239)
    assert [(row["time"], row["packet"]) for row in rows] == [(0, SYN_PACKET), (1000, SYN_PACKET)]


@pytest.mark.parametrize("length", [61, 64, 69, 100])
def test_pflog_headers_of_each_systems_length(decode, length):
    assert decode(craft.pflog(length=length) + SYN_PACKET, link=117)[0]["packet"] == SYN_PACKET


ONE, OTHER, GROUP, NOBODY = b"\2one..", b"\2other", b"\1\0\x5e\0\0\1", bytes(6)
# Headers of different senders, each with whether it went to one station.
SENDERS = {
    1: {ONE + OTHER + b"\x08\0": True, GROUP + ONE + b"\x08\0": False, NOBODY + b"\2third\x08\0": False},
    113: {
        craft.cooked(): True,
        craft.cooked(3, sender=OTHER): True,
        craft.cooked(2, sender=ONE): False,
        craft.cooked(4): False,
        craft.cooked(device=65534, sender=NOBODY): False,
    },
    276: {craft.cooked_v2(): True, craft.cooked_v2(interface=3): True, craft.cooked_v2(4): False},
    117: {craft.pflog(): False, craft.pflog(direction=2): False, craft.pflog(b"em1"): False},
    239: {
        craft.nflog([(16, ONE + OTHER + b"\x08\0"), (9, b"")]): True,
        craft.nflog([(16, GROUP + ONE + b"\x08\0"), (9, b"")]): False,
    },
}


@pytest.mark.parametrize("link", SENDERS)
def test_the_link_field_tells_senders_apart_and_marks_unicast(decode, link):
    frames = [header + packet for packet in (SYN_PACKET, ipv4(UDP, udp())) for header in SENDERS[link]]
    fields = [row["link"] for row in decode(*frames, link=link)]
    assert [bool(field & record.TO_ONE_STATION) for field in fields] == [*SENDERS[link].values()] * 2
    assert len({field >> 1 for field in fields} - {0}) == len(SENDERS[link]) == len(set(fields))


@pytest.mark.parametrize(
    ("link", "header"),
    [(1, bytes(12) + b"\x08\0"), (101, b""), (113, craft.cooked(device=772)), (239, craft.nflog([(9, b"")]))],
)
def test_the_link_field_is_zero_where_nothing_is_known(decode, link, header):
    assert decode(header + SYN_PACKET, link=link)[0]["link"] == 0


def test_tunnels_full_of_noise_stay_plain_packets(decode):
    noise = random.Random(1)
    rows = decode(*(ethernet(TUNNELS["gre"](noise.randbytes(100))) for _ in range(2000)))
    assert [(row["kind"], row["protocol"]) for row in rows] == [(PACKET, record.GRE)] * 2000


def test_only_a_mirror_may_hold_less_than_a_whole_packet(decode):
    start = ipv4(UDP, udp(bytes(900)))[:60]
    for mirror in ("erspan-2", "tzsp"):
        assert decode(ethernet(TUNNELS[mirror](start)))[0]["ip_length"] == 928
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
        assert row == twin_row | {"link": row["link"]}
    assert (summary.frames, summary.records, summary.skipped) == (len(frames), len(rows), skipped)
