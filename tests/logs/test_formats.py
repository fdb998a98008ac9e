"""IPFIX files, goflow2, AWS VPC flow logs and Argus, and the formats that are only named."""

import gzip
import json
import subprocess
import sys

import numpy as np
import pytest

import floodline
from floodline.traffic.logs import argus, ipfix
from floodline.traffic.record import (
    ACK,
    FIN,
    GUESSED_FLAGS,
    GUESSED_LENGTH,
    KNOWN_PORTS,
    LATER_FRAGMENT,
    RST,
    SECOND,
    SYN,
    Port,
)
from tests.logs.reports import connections, goflow2_line, read, softflowd_datagrams, write_aws, written
from tests.needs import program

AWS_HEADER = (
    "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes start end"
)
AWS_HEADER += " action log-status"
AWS_LINE = (
    "2 123456789010 eni-0a1b2c3d 198.51.100.1 192.0.2.10 123 4444 17 20 9360 1700000000 1700000060 ACCEPT OK"
)


@pytest.fixture(scope="module")
def flood(tmp_path_factory):
    path = tmp_path_factory.mktemp("flood") / "flood.pcap"
    return floodline.simulate("syn-flood", path, budget=4000, seed=3).path


def verdicts(path):
    return [(each.target, each.vectors[0].name) for each in floodline.detect(path).incidents]


def binetflow(capture, path, *options):
    subprocess.run([program("argus"), "-X", "-r", capture, "-w", path.with_suffix(".argus")], check=True)
    with path.open("w") as file:
        subprocess.run(
            [program("ra"), "-X", *options, "-r", path.with_suffix(".argus")], stdout=file, check=True
        )
    return path


ADVISED = argus.ADVICE.partition("ra ")[2].partition(" -r ")[0]
CTU_13 = "-n -u -c , -L0 -s stime dur proto saddr sport dir daddr dport state pkts bytes sbytes"


@pytest.mark.parametrize("options", [ADVISED, CTU_13])
def test_argus_gives_the_packets_and_the_flood(flood, tmp_path, options):
    path = binetflow(flood, tmp_path / "flows", *options.split())
    records, summary, _ = read(path)
    sides = [side for each in connections(flood) for side in each.sides if side[0]]
    assert (records["packets"].sum(), summary.skipped) == (sum(side[0] for side in sides), {})
    assert records["bytes"].sum() == pytest.approx(sum(side[1] for side in sides), rel=0.02)
    assert (records["tcp_flags"] == SYN).sum() == sum(side[2] == SYN for side in sides)
    assert verdicts(path) == verdicts(flood) != []


def test_argus_as_ctu_13_has_it(tmp_path):
    records, summary, _ = read(
        written(
            tmp_path / "flows",
            "StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,sTos,dTos,TotPkts,TotBytes,SrcBytes,Label",
            "2011/08/10 09:46:59.607825,1.0,tcp,198.51.100.1,1577, ->,192.0.2.10,https,S_RA,0,0,4,276,156,A",
            "2011/08/10 09:47:00.1,0.0,icmp,198.51.100.1,0x0103,   ->,192.0.2.10,0x1234,URH,0,,1,70,70,A",
            "2011/08/10 09:47:00.000002,0.0,arp,192.0.2.1,,  who,192.0.2.10,,CON,,,2,120,60,A",
        )
    )
    assert records[["packets", "bytes", "tcp_flags", "icmp_type", "icmp_code"]].tolist() == [
        (2, 128, SYN, 0, 0),
        (2, 92, RST | ACK, 0, 0),
        (1, 56, 0, 3, 1),
    ]
    assert set(records["known"] & (GUESSED_FLAGS | GUESSED_LENGTH)) == {GUESSED_LENGTH}
    assert (records[0]["destination_port"], summary.skipped) == (443, {"not-ip": 1})


def test_an_ipfix_file_gives_the_packets_and_the_flood(flood, tmp_path, monkeypatch):
    monkeypatch.setattr(ipfix, "_BLOCK", 5000)
    messages = b"".join(softflowd_datagrams(flood, "-v", "10", "-A", "milli"))
    (path := tmp_path / "flows").write_bytes(gzip.compress(messages))
    assert read(path)[1].frames == floodline.detect(flood).input.frames
    assert verdicts(path) == verdicts(flood) != []
    path.write_bytes(messages[:-9])
    with pytest.raises(
        floodline.InputError, match=r"message at byte [\d,]+ is damaged or cut short"
    ) as raised:
        floodline.detect(path)
    assert raised.value.partial.incidents


def test_goflow2_records(tmp_path):
    lines = [
        goflow2_line(type="SFLOW_5", bytes=486, sampling_rate=2048),
        goflow2_line(proto="TCP", tcp_flags=2, packets=3, bytes=180, time_flow_start_ns=1699999990 * SECOND),
        goflow2_line(fragment_offset=185),
        goflow2_line(proto="ICMP", src_port=0, dst_port=771),
        goflow2_line(src_addr="", dst_addr="", etype="ARP"),
        'time=2023-11-14T22:13:20Z level=INFO msg="starting GoFlow2"',
    ]
    records, summary, ports = read(written(tmp_path / "flows", *lines), sampling=10)
    assert records[["packets", "bytes", "sampling"]][:2].tolist() == [(1, 468, 2048), (3, 180, 10)]
    assert (records["known"] & GUESSED_LENGTH).tolist() == [GUESSED_LENGTH, 0, 0, 0]
    assert records[1][["duration", "tcp_flags"]].tolist() == (10 * SECOND, SYN)
    assert (records[2]["fragment"], records[2]["known"] & KNOWN_PORTS) == (LATER_FRAGMENT, 0)
    assert records[3][["icmp_type", "icmp_code"]].tolist() == (3, 3)
    assert (ports, summary.skipped) == ({1: Port("192.0.2.1", 7)}, {"not-ip": 1, "unreadable lines": 1})


def test_goflow2_version_1(tmp_path):
    line = {"Type": "IPFIX", "TimeReceived": 1700000015, "SamplingRate": 64, "SamplerAddress": "192.0.2.1"}
    line |= {"TimeFlowStart": 1699999990, "TimeFlowEnd": 1700000000, "TimeFlowStartMs": 0, "TimeFlowEndMs": 0}
    line |= {"Bytes": 936, "Packets": 2, "SrcAddr": "2001:db8::1", "DstAddr": "2001:db8::2", "Proto": 17}
    (record,), *_ = read(written(tmp_path / "flows", json.dumps(line | {"SrcPort": 123, "DstPort": 9})))
    assert record[["age", "duration", "packets", "sampling", "source_port"]].tolist() == (
        15 * SECOND,
        10 * SECOND,
        2,
        64,
        123,
    )


@pytest.mark.parametrize(
    "lines",
    [
        [AWS_HEADER, AWS_LINE],
        [f"2023-11-14T22:15:00.000Z {AWS_LINE}"],
        [AWS_HEADER, f"2023-11-14T22:15:00.000Z {AWS_LINE}"],
        ["timestamp,message", f'1700000100000,"{AWS_LINE}"'],
        [" ".join(f"${{{name}}}" for name in AWS_HEADER.split()[::-1]), " ".join(AWS_LINE.split()[::-1])],
        [AWS_HEADER.replace("-", "_").replace(" ", ","), AWS_LINE.replace(" ", ",")],
        [AWS_LINE, "2 123456789010 eni-0a1b2c3d - - - - - - - 1700000000 1700000060 - NODATA"],
        [AWS_HEADER, AWS_LINE.replace(" 17 ", " 17.0 ")],
        [AWS_LINE, AWS_LINE.replace("eni-0a1b2c3d", "eni-99999999")],
        [f"{AWS_HEADER} pkt-dstaddr", AWS_LINE.replace("192.0.2.10", "192.0.2.9") + " 192.0.2.10"],
    ],
)
def test_aws_spellings_give_the_same_record(tmp_path, lines):
    expected, *_ = read(written(tmp_path / "plain", AWS_LINE))
    assert expected[["duration", "packets", "bytes", "source_port"]].tolist() == [
        (60 * SECOND, 20, 9360, 123)
    ]
    records, summary, _ = read(written(tmp_path / "log", *lines))
    assert (records.tolist(), summary.notices) == (expected.tolist(), [])


@pytest.mark.parametrize(
    ("logged", "flags", "is_guess"),
    [
        ("2 1 40 ACCEPT", SYN, False),
        ("2 3 180 REJECT", SYN, False),
        ("2 3 180 ACCEPT", SYN, True),
        ("2 9 1433 ACCEPT", SYN | ACK, True),
        ("3 2 112 ACCEPT", SYN | ACK | FIN, True),
        ("0 1 52 ACCEPT", ACK, True),
        ("18 1 44 REJECT", SYN | ACK, False),
    ],
)
def test_aws_logs_no_lone_ack(tmp_path, logged, flags, is_guess):
    header = "srcaddr dstaddr protocol start end tcp-flags packets bytes action"
    line = f"198.51.100.1 192.0.2.10 6 1700000000 1700000060 {logged}"
    (record,), *_ = read(written(tmp_path / "log", header, line))
    assert (record["tcp_flags"], bool(record["known"] & GUESSED_FLAGS)) == (flags, is_guess)


def test_a_damaged_cell_spoils_its_line(tmp_path):
    lines = [AWS_LINE.replace(*fault) for fault in {" 123 ": " #N/A ", " 17 ": " ?? ", " 20 ": " x "}.items()]
    records, summary, _ = read(written(tmp_path / "log", AWS_LINE, *lines))
    assert (len(records), summary.skipped) == (1, {"unreadable lines": 3})


def test_an_aws_window_is_no_burst(tmp_path):
    line = AWS_LINE.replace("123 4444 17 20 9360", "{} 443 6 1 40")
    records, *_ = read(written(tmp_path / "log", *map(line.format, range(1024, 61024))))
    assert np.bincount(records["arrival"] // SECOND - 1700000000)[:60] == pytest.approx(1000, rel=0.2)


@pytest.mark.parametrize("with_flags", [False, True])
def test_aws_logs_of_a_flood_and_of_a_web_server(tmp_path, with_flags):
    scenes = {"syn-flood": {"pps": 400, "seconds": 50}, "web-server": {"budget": 8000}}
    for name, options in scenes.items():
        capture = floodline.simulate(name, tmp_path / f"{name}.pcap", seed=1, **options).path
        assert verdicts(write_aws(connections(capture), tmp_path / "log", with_flags=with_flags)) == verdicts(
            capture
        )


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("tcpdump -n -c 5 -r", "tcpdump -w"),
        ("tshark -c 2 -T json -r", "saved as pcap"),
        ("tshark -c 2 -T fields -E header=y -e frame.time -e ip.src -r", "saved as pcap"),
    ],
)
def test_printed_packets_are_named(flood, tmp_path, command, advice):
    name, *options = command.split()
    printed = subprocess.run([program(name), *options, flood], capture_output=True, check=True, text=True)
    with pytest.raises(floodline.InputError, match=f"{name}'s .* cannot read; .*{advice}"):
        floodline.detect(written(tmp_path / "text", printed.stdout))


def test_argus_in_other_forms_is_named(flood, tmp_path):
    for path in (binetflow(flood, tmp_path / "flows", "-L0"), tmp_path / "flows.argus"):
        with pytest.raises(floodline.InputError, match="cannot read; give the output of 'ra -n"):
            floodline.detect(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('"No.","Time","Source","Destination","Protocol","Length","Info"', "Wireshark's packet list.*pcap"),
        ("eni-0a1b2c3d 198.51.100.1 192.0.2.10 20 ACCEPT", "custom fields and no header"),
        ("srcaddr dstaddr start end", "without these fields: protocol, packets, bytes"),
        ("StartTime,Proto,SrcAddr,DstAddr,TotPkts,TotBytes", "Missing: Dur, SrcBytes"),
    ],
)
def test_what_cannot_be_used_says_what_to_give(tmp_path, text, message):
    with pytest.raises(floodline.InputError, match=message):
        floodline.detect(written(tmp_path / "file", text))


def test_a_log_on_standard_input():
    lines = (
        goflow2_line(number, 1_700_000_000 * SECOND + number * 10**7, sampling_rate=100)
        for number in range(500)
    )
    command = [sys.executable, "-m", "floodline", "detect", "-", "--json"]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True, check=False)
    (incident,) = json.loads(done.stdout)["incidents"]
    assert incident["peak_pps"] == pytest.approx(10_000, rel=0.25)
