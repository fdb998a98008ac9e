"""The public format samples, as capinfos and tshark see them."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal
from ipaddress import ip_address
from xml.etree import ElementTree

import pytest

from floodline.errors import InputError
from floodline.traffic import record
from floodline.traffic.addresses import address_of
from floodline.traffic.blocks import LATEST_TIME
from floodline.traffic.captures import read_captures
from tests.needs import program, real_data
from tests.traffic import craft

# Tunnels that tshark opens and Floodline does not, and where else a packet's own headers end.
LAST_LAYERS = ("teredo", "cmd", "icmp", "icmpv6", "esp", "pim")
TSHARK_SETTINGS = ["-oip.defragment:FALSE", "-oipv6.defragment:FALSE", "-dudp.port==8472,vxlan"]
LAYERS = "frame ip ipv6 tcp udp " + " ".join(LAST_LAYERS)


@pytest.fixture(scope="module")
def samples():
    return sorted(real_data("formats").glob("*/*"))


def frames_of(path):
    summary, frames = record.InputSummary(), {}
    with suppress(InputError):  # some samples hold no IP packet
        for batch in read_captures([path], summary, batch_size=1):
            frames[summary.frames] = craft.plain_rows(batch)[::-1]
    return frames, summary


def test_frame_counts_agree_with_capinfos(samples):
    table = subprocess.check_output([program("capinfos"), "-T", "-r", "-c", *samples], text=True)
    expected = dict(line.split("\t") for line in table.splitlines())
    assert len(expected) > 100
    assert {str(path): str(frames_of(path)[1].frames) for path in samples} == expected


def dissect(path):
    command = [program("tshark"), "-n", "-r", path, "-Tpdml", "-J", LAYERS, *TSHARK_SETTINGS]
    return subprocess.run(command, capture_output=True, check=True).stdout


def packets_in(frame):
    """tshark's fields for each IP packet of a frame, outermost first."""
    packets = []
    for layer in frame.findall("proto"):
        if layer.get("name") in ("ip", "ipv6"):
            packets.append({})
        for field in layer.iter("field") if packets else ():
            packets[-1].setdefault(field.get("name"), field.get("show"))
        if layer.get("name") in LAST_LAYERS:
            break
    return packets


def expected_row(fields):
    ip = "ip" if "ip.src" in fields else "ipv6"
    names = {"ttl": "ip.ttl" if ip == "ip" else "ipv6.hlim", "ip_length": "ip.len", "protocol": "ip.proto"}
    if "icmp.type" in fields or "icmpv6.type" in fields:
        icmp = "icmp" if "icmp.type" in fields else "icmpv6"
        names |= {"icmp_type": f"{icmp}.type", "icmp_code": f"{icmp}.code"}
    else:
        transport = "tcp" if "tcp.srcport" in fields else "udp"
        names |= {"source_port": f"{transport}.srcport", "destination_port": f"{transport}.dstport"}
        names |= {"tcp_flags": "tcp.flags", "window": "tcp.window_size_value", "payload_length": "tcp.len"}
    row = {name: int(fields[field], 0) for name, field in names.items() if field in fields}
    if ip == "ip" and "payload_length" in row:  # tcp.len stops where a fragment or PPPoE around it does
        row["payload_length"] = row["ip_length"] - int(fields["ip.hdr_len"]) - int(fields["tcp.hdr_len"])
    if int(fields.get("ipv6.plen", 0)):
        row["ip_length"] = 40 + int(fields["ipv6.plen"])
    if int(fields.get("ip.frag_offset", fields.get("ipv6.fraghdr.offset", 0))):
        row["fragment"] = record.LATER_FRAGMENT
    else:
        row["fragment"] = int(fields.get("ip.flags.mf", fields.get("ipv6.fraghdr.more")) in ("1", "True"))
    return row | {"source": ip_address(fields[f"{ip}.src"]), "destination": ip_address(fields[f"{ip}.dst"])}


def test_fields_agree_with_tshark(samples):
    assert compared_with_tshark(samples) > 3500


def test_firewall_logs_and_tzsp_agree_with_tshark(tmp_path):
    packets = [craft.SYN_PACKET, craft.ipv4(record.UDP, craft.udp(b"odd", port=9))]
    made = {
        1: [
            craft.ethernet(craft.TUNNELS[name](packet))
            for name in ("tzsp", "tzsp-tags")
            for packet in packets
        ],
        117: [craft.pflog(length=length) + packet for length in (61, 64) for packet in packets],
        239: [craft.nflog([(10, b"drop\0"), (9, packet)]) for packet in packets],
    }
    paths = [
        craft.saved(tmp_path / str(link), craft.pcap(frames, link=link)) for link, frames in made.items()
    ]
    assert compared_with_tshark(paths) == 14


def compared_with_tshark(samples):
    """Returns how many packets were compared."""
    with ThreadPoolExecutor(2) as pool:
        dissections = list(pool.map(dissect, samples))
    compared = 0
    for path, dissection in zip(samples, dissections, strict=True):
        frames, _ = frames_of(path)
        listed = ElementTree.fromstring(dissection).iter("packet")  # with pcapng's custom blocks
        real = [frame for frame in listed if frame.find(".//field[@name='frame.encap_type']") is not None]
        for number, frame in enumerate(real, 1):
            rows, packets, place = frames.get(number, []), packets_in(frame), f"{path.name}, frame {number}"
            time = frame.find(".//field[@name='frame.time_epoch']")
            assert len(rows) == len(packets), place
            for row, expected in zip(rows, map(expected_row, packets), strict=True):
                for end in ("source", "destination"):
                    row[end] = address_of(row[f"{end}_high"], row[f"{end}_low"])
                if time is not None:
                    expected["time"] = min(int(Decimal(time.get("show")) * record.SECOND), LATEST_TIME)
                assert {name: row[name] for name in expected} == expected, place
                compared += 1
    return compared
