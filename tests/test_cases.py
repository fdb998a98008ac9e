"""Each small recording of one habit of an exporter, a log or a link: its verdict, rate and filter."""

import csv
import re
import subprocess
from struct import pack

import pytest
from xopen import xopen

import floodline
from floodline.traffic.record import ACK, SYN, TCP, UDP
from tests.needs import DATA, program, real_data
from tests.traffic.craft import ethernet, ipv4, pcap, udp

MORE_FRAGMENTS = 0x2000


def cases():
    if not (DATA / "cases.tsv").is_file():
        return [None]  # the test then says what is missing
    with (DATA / "cases.tsv").open() as file:
        return [pytest.param(row, id=row["file"]) for row in csv.DictReader(file, delimiter="\t")]


def segment(flags, source_port, port):
    return pack(">HHIIBBHI", source_port, port, 1, 0, 5 << 4, flags, 1024, 0)


def packets_on(wire, target):
    """From words such as `udp 123>4444,4445 468`. Where they leave a port open, several are tried."""
    if found := re.fullmatch(r"syn-ack from (\d+)", wire):
        return [ipv4(TCP, segment(SYN | ACK, int(found[1]), port), to=target) for port in (20000, 50000)]
    kind, source, ports, sizes = re.fullmatch(r"(syn|udp) (\d*)>([\d,]+) (.*)", wire).groups()
    first, *later = map(int, re.findall(r"\d+", sizes))
    packets = []
    for source_port in [int(source)] if source else [33000, 60000]:
        for port in map(int, ports.split(",")):
            if kind == "syn":
                packets.append(ipv4(TCP, segment(SYN, source_port, port) + bytes(first - 40), to=target))
                continue
            rest = udp(bytes(first - 28 + sum(later) - 20 * len(later)), port=port, source_port=source_port)
            offset = 0
            for size in (first, *later):
                piece, rest = rest[: size - 20], rest[size - 20 :]
                packets.append(
                    ipv4(UDP, piece, to=target, fragment=MORE_FRAGMENTS * bool(rest) | offset // 8)
                )
                offset += len(piece)
    return packets


def matched(capture, *expression):
    command = [program("tcpdump"), "--count", "-r", "-", *expression]
    return int(subprocess.run(command, input=capture, capture_output=True, check=True).stdout.split()[0])


@pytest.mark.parametrize("case", cases())
def test_case(case):
    path = real_data() / case["file"]
    detection = floodline.detect(path, exports=case["options"] == "--exports")
    if case["target"] == "-":
        assert detection.input.records
        assert not detection.incidents
        return
    (incident,) = detection.incidents
    assert incident.target.num_addresses == 1
    assert str(incident.target.network_address) == case["target"]
    assert incident.vectors[0].name in case["vector"].split(" or ")
    if case["pps"]:
        assert incident.peak_pps == pytest.approx(int(case["pps"]), rel=0.25)
    assert incident.filter.rules
    if case["wire"] == "the file itself":
        with xopen(path, "rb") as file:
            capture = file.read()
        assert matched(capture, incident.filter.bpf) >= 0.95 * matched(capture)
    else:
        frames = [ethernet(packet) for packet in packets_on(case["wire"], case["target"])]
        assert matched(pcap(frames), incident.filter.bpf) == len(frames), incident.filter.bpf


def test_every_record_of_two_processes_is_read():
    assert floodline.detect(real_data("cases/two-processes.pcap.zst"), exports=True).input.records == 24_000


def test_a_notice_tells_of_a_byte_swapped_rate():
    notices = floodline.detect(real_data("cases/byte-swapped-rate.pcap.zst"), exports=True).input.notices
    assert any("bytes swapped" in notice for notice in notices)
