"""Generated inputs of every kind that a command reads. Each writer takes a size and a path."""

import struct
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from polars import col
from xopen import xopen

import floodline
from benchmarks import loads, tables
from floodline.detection.results import Event
from floodline.store.store import Store
from tests.exports import craft

Writer = Callable[[int, Path], None]

TARGETS = 300
_PACKETS_A_FILE = 2000
_FLOWS_A_SECOND, _FLOWS_A_DATAGRAM, _SAMPLES_A_DATAGRAM = 20_000, 25, 10
_PIECE = 500_000
_PCAP_HEADER, _ETHERNET, _TRANSPORT = 24, 16, 50  # where the first record starts; places in a record
_TCP, _SYN, _WHOLE_CONNECTION = 6, 0x02, 0x1B
_VICTIM = 0xC6120001

mixed, spoofed = partial(loads.write, loads.mixed), partial(loads.write, loads.spoofed)


def many_targets(packets: int, path: Path) -> None:
    """A spoofed SYN flood on each of some hosts, too far apart to count as one attack."""

    def load(rng: np.random.Generator, count: int) -> np.ndarray:
        frames = loads.hundred_targets(rng, count)
        frames["destination"] = (10 << 24) + 4096 * rng.integers(TARGETS, size=count) + 10
        return frames

    loads.write(load, packets, path)


def _bytes(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).view(np.uint8).reshape(len(array), -1)


def _joined(*parts: np.ndarray | bytes) -> np.ndarray:
    """Rows of bytes, side by side. Plain bytes are the same in every row."""
    rows = max(len(part) for part in parts if isinstance(part, np.ndarray))
    return np.hstack(
        [_bytes(np.full(rows, np.void(each)) if isinstance(each, bytes) else each) for each in parts]
    )


def _mixed(packets: int, path: Path, size: int = _PIECE) -> Iterator[tuple[bytes, np.ndarray]]:
    """The file's header with each piece of the mixed load, which lies beside `path` meanwhile."""
    mixed(packets, plain := path.with_name("plain.pcap"))
    with plain.open("rb") as file:
        plain.unlink()
        header = file.read(_PCAP_HEADER)
        while len(frames := np.fromfile(file, loads.FRAME, size)):
            yield header, frames


def _rewritten(change: Callable[[np.ndarray], np.ndarray], head: bytes = b"") -> Writer:
    def write(packets: int, path: Path) -> None:
        with xopen(path, "wb", compresslevel=1, threads=0) as file:
            for number, (header, frames) in enumerate(_mixed(packets, path)):
                file.write(b"" if number else head or header)
                file.write(change(frames).tobytes())

    return write


def _packet_blocks(frames: np.ndarray) -> np.ndarray:
    times = frames["seconds"].astype("u8") * 10**6 + frames["microseconds"]
    halves = (times >> 32).astype("<u4"), times.astype("<u4")
    return _joined(struct.pack("<III", 6, 92, 0), *halves, _bytes(frames)[:, 8:], struct.pack("<I", 92))


def _as_ipv6(frames: np.ndarray) -> np.ndarray:
    raw, prefix = _bytes(frames), bytes.fromhex("20010db8") + bytes(8)
    start = struct.pack("<II12x", 80, 80) + struct.pack(">HIH", 0x86DD, 6 << 28, 26)
    addresses = prefix, frames["source"], prefix, frames["destination"]
    return _joined(raw[:, :8], start, frames["protocol"], frames["ttl"], *addresses, raw[:, _TRANSPORT:])


def _in_vxlan(frames: np.ndarray) -> np.ndarray:
    ends = bytes([192, 0, 2, 1, 192, 0, 2, 2])
    outer = struct.pack(
        ">12xHBxH4xBB2x8sHHH2xII", 0x0800, 0x45, 96, 64, 17, ends, 50000, 4789, 76, 8 << 24, 256
    )
    return _joined(_bytes(frames)[:, :8], struct.pack("<II", 110, 110) + outer, _bytes(frames)[:, _ETHERNET:])


_SECTION = struct.pack("<IIIHHqI", 0x0A0D0D0A, 28, 0x1A2B3C4D, 1, 0, -1, 28)
_INTERFACE = struct.pack("<IIHHII", 1, 20, 1, 0, 65535, 20)
pcapng = _rewritten(_packet_blocks, _SECTION + _INTERFACE)
ipv6, vxlan, packed = map(_rewritten, (_as_ipv6, _in_vxlan, _bytes))  # packed as its name says


def small_files(packets: int, path: Path) -> None:
    path.mkdir()
    for number, (header, frames) in enumerate(_mixed(packets, path, _PACKETS_A_FILE)):
        (path / f"{number}.pcap").write_bytes(header + frames.tobytes())


def _connections(count: int) -> Iterator[pl.DataFrame]:
    """Whole TCP connections to 254 hosts. Every fifth is instead an unanswered SYN to one of them."""
    rng = np.random.default_rng(1)
    for first in range(0, count, _PIECE):
        frames = loads.spoofed(rng, min(_PIECE, count - first))
        ends = ("source", "destination", "source_port", "destination_port")
        number, is_syn = pl.int_range(first, first + pl.len()), pl.int_range(pl.len()) % 5 == 0
        ordinary = {"duration": 0.5, "packets": 10, "bytes": 1500, "answers": 12, "flags": _WHOLE_CONNECTION}
        flood = {"duration": 0, "packets": 1, "bytes": 60, "answers": 0, "flags": _SYN}
        yield pl.DataFrame({name: frames[name].astype(np.int64) for name in ends}).with_columns(
            end=craft.CLOCK + number / _FLOWS_A_SECOND,
            destination=pl.when(is_syn).then(_VICTIM).otherwise("destination"),
            **{name: pl.when(is_syn).then(flood[name]).otherwise(ordinary[name]) for name in flood},
        )


def _exports(version: int, count: int, path: Path) -> None:
    """NetFlow v9 or IPFIX (version 10), with times in milliseconds since 1970."""
    fields = {
        **{(8, 4): col("source"), (12, 4): col("destination"), (4, 1): pl.lit(_TCP), (6, 1): col("flags")},
        **{(7, 2): col("source_port"), (11, 2): col("destination_port")},
        **{(2, 8): col("packets"), (1, 8): col("bytes")},
        **{(152, 8): (col("end") - col("duration")) * 1000, (153, 8): col("end") * 1000},
    }
    template, datagrams = [craft.template(version, 256, list(fields))], []
    for flows in _connections(count):
        columns = (
            flows.with_columns(x=value)["x"].to_numpy().astype(f">u{size}")
            for (_, size), value in fields.items()
        )
        records, times = _joined(*columns).reshape(flows.height // _FLOWS_A_DATAGRAM, -1), flows["end"]
        for body, time in zip(records, times[_FLOWS_A_DATAGRAM - 1 :: _FLOWS_A_DATAGRAM], strict=True):
            sets = [*template * (not datagrams), craft.flow_set(256, body.tobytes())]
            sequence = len(datagrams) * (1 if version == 9 else _FLOWS_A_DATAGRAM)
            uptime = craft.UPTIME + int(1000 * (time - craft.CLOCK))
            message = craft.message(version, sets, clock=time, uptime=uptime, sequence=sequence)
            datagrams.append((time, craft.EXPORTER, message))
    path.write_bytes(craft.pcap(datagrams))


netflow9, ipfix = partial(_exports, 9), partial(_exports, 10)


def sflow(samples: int, path: Path) -> None:
    """Each packet of the mixed load as a sample of one in 100."""
    head, datagrams = craft.flow_sample([craft.raw_header(bytes(60))], rate=100)[:-60], []
    for _, frames in _mixed(samples, path):
        for rows in _joined(head, _bytes(frames)[:, _ETHERNET:]).reshape(
            -1, _SAMPLES_A_DATAGRAM, len(head) + 60
        ):
            time = craft.CLOCK + len(datagrams) * _SAMPLES_A_DATAGRAM / _FLOWS_A_SECOND
            datagrams.append(
                (time, craft.EXPORTER, craft.sflow(list(map(bytes, rows)), sequence=len(datagrams)))
            )
    path.write_bytes(craft.pcap(datagrams, port=6343))


def _dotted(name: str) -> pl.Expr:
    return pl.concat_str((col(name) // 256**place % 256 for place in (3, 2, 1, 0)), separator=".")


_START, _IS_SYN = col("end") - col("duration"), col("flags") == _SYN
_ZEEK = {
    **{"ts": _START.round(6), "uid": pl.format("CHhAvVGS{}", "source")},
    **{"id.orig_h": _dotted("source"), "id.orig_p": col("source_port")},
    **{"id.resp_h": _dotted("destination"), "id.resp_p": col("destination_port")},
    **{"proto": pl.lit("tcp"), "service": pl.lit("http"), "duration": col("duration")},
    **{"orig_bytes": col("bytes") - 60 * col("packets"), "resp_bytes": 940 * col("answers")},
    **{"conn_state": pl.when(_IS_SYN).then(pl.lit("S0")).otherwise(pl.lit("SF")), "missed_bytes": pl.lit(0)},
    "history": pl.when(_IS_SYN).then(pl.lit("S")).otherwise(pl.lit("ShADadFf")),
    **{"orig_pkts": col("packets"), "orig_ip_bytes": col("bytes")},
    **{"resp_pkts": col("answers"), "resp_ip_bytes": 1000 * col("answers")},
}


def _spelled(seconds: pl.Expr) -> pl.Expr:
    return (seconds * 1e6).cast(pl.Int64).cast(pl.Datetime("us")).dt.to_string("iso:strict") + "+0000"


_EVE = {
    **{"timestamp": _spelled(col("end")), "flow_id": col("source"), "event_type": pl.lit("flow")},
    **{"src_ip": _dotted("source"), "src_port": col("source_port")},
    **{"dest_ip": _dotted("destination"), "dest_port": col("destination_port"), "proto": pl.lit("TCP")},
    "flow": pl.struct(
        pkts_toserver="packets",
        pkts_toclient="answers",
        bytes_toserver=col("bytes") + 14 * col("packets"),
        bytes_toclient=1014 * col("answers"),
        start=_spelled(_START),
        end=_spelled(col("end")),
        reason=pl.lit("timeout"),
    ),
    "tcp": pl.struct(
        tcp_flags_ts=pl.when(_IS_SYN).then(pl.lit("02")).otherwise(pl.lit("1b")),
        tcp_flags_tc=pl.when(_IS_SYN).then(pl.lit("00")).otherwise(pl.lit("1b")),
    ),
}


def _json_lines(fields: dict[str, pl.Expr], count: int, path: Path) -> None:
    with path.open("wb") as file:
        for flows in _connections(count):
            flows.lazy().select(**fields).sink_ndjson(file)


zeek_json, eve = partial(_json_lines, _ZEEK), partial(_json_lines, _EVE)


def zeek(count: int, path: Path) -> None:
    with path.open("wb", buffering=0) as file:
        file.write("\t".join(["#separator \\x09\n#fields", *_ZEEK]).encode() + b"\n")
        for flows in _connections(count):
            flows.lazy().select(**_ZEEK).sink_csv(file, separator="\t", include_header=False)


def metered(count: int, path: Path) -> None:
    """The table that `flows` makes of the spoofed load."""
    spoofed(count, capture := path.with_name("plain.pcap"))
    floodline.flows(capture, path)
    capture.unlink()


@cache
def _scenes() -> tuple[pl.DataFrame, bytes]:
    """Labelled flows, and a model of them."""
    with TemporaryDirectory() as scratch:
        return tables.scene_flows(Path(scratch)), Path(scratch, "model").read_bytes()


def labelled(rows: int, path: Path) -> None:
    with xopen(path, "wb", compresslevel=1, threads=0) as file:
        tables.write_rows(_scenes()[0], rows, 0, file)


def model(path: Path) -> None:
    path.write_bytes(_scenes()[1])


def store(count: int, path: Path) -> None:
    """The incidents of a capture over and over, a minute apart."""
    many_targets(loads.PPS, capture := path.with_name("plain.pcap"))
    found = floodline.detect(capture).incidents
    capture.unlink()
    events = []
    for number in range(count):
        each, age = found[number % len(found)], timedelta(minutes=number)
        events.append(
            Event("end", replace(each, id=f"{number:012x}", start=each.start - age, end=each.end - age))
        )
    with closing(Store(path)) as kept:
        kept.record(events)
