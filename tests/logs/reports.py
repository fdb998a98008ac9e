"""A capture as flow exports by softflowd, and as the logs that other programs would write of it."""

import json
import socket
import struct
import subprocess
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np

from floodline.offline.logs import read_logs
from floodline.traffic.addresses import address_of
from floodline.traffic.captures import read_captures
from floodline.traffic.logs.format import Reading
from floodline.traffic.record import ACK, FIN, ICMP, RST, SECOND, SYN, TCP, UDP, InputSummary
from tests.needs import program

FIELDS = ["ts", "id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p", "proto", "duration", "history"]
FIELDS += ["orig_pkts", "orig_ip_bytes", "resp_pkts", "resp_ip_bytes"]
_PROTOCOLS = {TCP: "tcp", UDP: "udp", ICMP: "icmp"}


def read(*paths, sampling=1):
    summary, reading = InputSummary(), Reading(sampling)
    return np.concatenate(list(read_logs(paths, summary, reading=reading))), summary, reading.ports


def written(path, *lines):
    path.write_text("\n".join(lines) + "\n")
    return path


@dataclass
class Connection:
    ends: tuple
    start: float
    icmp: tuple
    end: float = 0
    history: str = ""
    sides: list = field(default_factory=lambda: [[0, 0, 0], [0, 0, 0]])  # packets, bytes, flags


def connections(capture):
    """In the order of their ends."""
    found = {}
    names = [f"{end}_{part}" for end in ("source", "destination") for part in ("high", "low", "port")]
    names += ["protocol", "time", "ip_length", "payload_length", "tcp_flags", "icmp_type", "icmp_code"]
    for batch in read_captures([capture], InputSummary()):
        for *ends, protocol, time, length, payload, flags, kind, code in batch.rows[names].tolist():
            forward, backward = (*ends, protocol), (*ends[3:], *ends[:3], protocol)
            is_reply = backward in found
            if not is_reply and forward not in found:
                found[forward] = Connection(forward, time / SECOND, (kind, code))
            each = found[backward if is_reply else forward]
            packets, size, seen = each.sides[is_reply]
            each.sides[is_reply], each.end = [packets + 1, size + length, seen | flags], time / SECOND
            letter = _letter(flags, payload) if is_reply else _letter(flags, payload).upper()
            each.history += letter * (letter not in each.history)
    return sorted((each for each in found.values() if each.ends[6] in _PROTOCOLS), key=lambda each: each.end)


def _letter(flags, payload):
    if flags & SYN:
        return "h" if flags & ACK else "s"
    return "r" if flags & RST else "f" if flags & FIN else "d" if payload else "a"


def _ends(each):
    ports = each.icmp if each.ends[6] == ICMP else (each.ends[2], each.ends[5])
    source, destination = address_of(*each.ends[:2]), address_of(*each.ends[3:5])
    return str(source), ports[0], str(destination), ports[1], _PROTOCOLS[each.ends[6]]


def write_zeek(flows, path, *, as_json=False):
    lines = [] if as_json else ["#separator \\x09", "\t".join(["#fields", *FIELDS])]
    for each in flows:
        duration = round(each.end - each.start, 6)
        cells = [each.start, *_ends(each), duration, each.history, *each.sides[0][:2], *each.sides[1][:2]]
        lines.append(
            json.dumps(dict(zip(FIELDS, cells, strict=True))) if as_json else "\t".join(map(str, cells))
        )
    path.write_text("\n".join(lines) + "\n")
    return path


def write_eve(flows, path, kinds=("flow",)):
    events = []
    for each in flows:
        source, source_port, destination, destination_port, protocol = _ends(each)
        there = {
            "src_ip": source,
            "src_port": source_port,
            "dest_ip": destination,
            "dest_port": destination_port,
        }
        back = {
            "src_ip": destination,
            "src_port": destination_port,
            "dest_ip": source,
            "dest_port": source_port,
        }
        times = {"start": _spelled(each.start), "end": _spelled(each.end)}
        counts = [{"pkts": packets, "bytes": size + 14 * packets} for packets, size, _ in each.sides]
        flags = [f"{seen:02x}" for _, _, seen in each.sides]
        common = {"proto": protocol.upper()} | ({"icmp_type": each.icmp[0]} if protocol == "icmp" else {})
        if "flow" in kinds:
            totals = {
                f"{name}_{way}": count
                for way, side in zip(("toserver", "toclient"), counts, strict=True)
                for name, count in side.items()
            }
            tcp = {"tcp_flags_ts": flags[0], "tcp_flags_tc": flags[1]}
            events.append({"event_type": "flow", **there, **common, "flow": times | totals, "tcp": tcp})
        if "netflow" in kinds:
            events += [
                {
                    "event_type": "netflow",
                    **ends,
                    **common,
                    "netflow": times | side,
                    "tcp": {"tcp_flags": seen},
                }
                for ends, side, seen in zip((there, back), counts, flags, strict=True)
            ]
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return path


def write_aws(flows, path, *, with_flags):
    """All in one window of a minute."""
    start = int(min(each.start for each in flows))
    lines = ["srcaddr srcport dstaddr dstport protocol packets bytes start end" + " tcp-flags" * with_flags]
    for each in flows:
        ends = _ends(each)
        for way, (packets, size, seen), is_reply in zip(
            (ends[:4], ends[2:4] + ends[:2]), each.sides, (0, 1), strict=True
        ):
            flags = seen & (SYN | FIN | RST) | ACK * bool(is_reply and seen & SYN)
            cells = [*way, each.ends[6], packets, size, start, start + 60, *[flags] * with_flags]
            lines += [" ".join(map(str, cells))] * (packets > 0)
    return written(path, *lines)


def goflow2_line(number=0, time=1_700_000_000 * SECOND, **changes):
    """An NTP answer from one of many servers."""
    record = {"type": "IPFIX", "sampling_rate": 0, "sampler_address": "192.0.2.1", "in_if": 7, "out_if": 8}
    record |= dict.fromkeys(("time_received_ns", "time_flow_start_ns", "time_flow_end_ns"), time)
    record |= {"bytes": 468, "packets": 1, "src_addr": f"198.51.100.{number % 250}", "dst_addr": "192.0.2.10"}
    record |= {"etype": "IPv4", "proto": "UDP", "src_port": 123, "dst_port": 4444, "as_path": []}
    record |= dict.fromkeys(
        ("ip_ttl", "ip_flags", "tcp_flags", "icmp_type", "icmp_code", "fragment_offset"), 0
    )
    return json.dumps(record | changes)


def _spelled(time):
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f%z")


def softflowd_datagrams(capture, *options):
    command = [program("softflowd"), "-d", "-a", "-r", capture.name, "-c", "none", "-m", "1000000", *options]
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 24)
        listener.settimeout(0.05)
        command += ["-n", f"127.0.0.1:{listener.getsockname()[1]}", "-p", "softflowd.pid"]
        datagrams = []
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, cwd=capture.parent, **quiet) as exporter:
            while True:
                has_ended = exporter.poll() is not None
                try:
                    datagrams.append(listener.recv(65535))
                except TimeoutError:
                    if has_ended:
                        return datagrams


def write_datagrams(timed_datagrams, path):
    """A raw IP capture of (seconds, datagram) pairs."""
    parts = [struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 101)]
    ends = socket.inet_aton("192.0.2.1") + socket.inet_aton("192.0.2.2")
    for time, datagram in timed_datagrams:
        size = 28 + len(datagram)
        parts.append(struct.pack("<IIII", int(time), int(time % 1 * 1e6), size, size))
        parts.append(
            struct.pack("!BxH4xBB2x8sHHH2x", 0x45, size, 64, UDP, ends, 9999, 2055, size - 20) + datagram
        )
    path.write_bytes(b"".join(parts))
    return path


def write_exports(capture, path, *options):
    """Each datagram arrives at the time that its header states."""
    datagrams = softflowd_datagrams(capture, *options)
    times = (struct.unpack_from("!I", each, 4 if each[1] == 10 else 8)[0] for each in datagrams)
    return write_datagrams(zip(times, datagrams, strict=True), path)
