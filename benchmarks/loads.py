"""Captures of 60-byte packets at a steady rate, written in pieces so that any size fits in memory."""

import struct
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

PPS = 20_000_000 // 60
_PIECE = 1_000_000
_START = 1_735_689_600
_TCP, _UDP, _SYN, _ACK = 6, 17, 0x02, 0x10
_HOSTS = 0xC6120000  # 198.18.0.0/15 is set aside for benchmarks
_MANY_HOSTS = 0x0A000000

FRAME = np.dtype(
    [
        *((name, "<u4") for name in ("seconds", "microseconds", "captured", "length")),
        ("addresses", "V12"),
        ("ether_type", ">u2"),
        ("version", ">u2"),
        ("ip_length", ">u2"),
        ("fragment", ">u4"),
        ("ttl", "u1"),
        ("protocol", "u1"),
        ("checksum", ">u2"),
        ("source", ">u4"),
        ("destination", ">u4"),
        ("source_port", ">u2"),
        ("destination_port", ">u2"),
        ("udp_length", ">u2"),
        ("sequence", "V6"),
        ("tcp_header", "u1"),
        ("tcp_flags", "u1"),
        ("window", ">u2"),
        ("rest", "V10"),
    ]
)

Load = Callable[[np.random.Generator, int], np.ndarray]


def _new_flows(rng: np.random.Generator, count: int) -> np.ndarray:
    frames = np.zeros(count, FRAME)
    fixed = {
        "captured": 60,
        "length": 60,
        "ether_type": 0x0800,
        "version": 0x4500,
        "ip_length": 46,
        "ttl": 60,
    }
    for name, value in (fixed | {"udp_length": 26, "tcp_header": 0x50, "window": 512}).items():
        frames[name] = value
    frames["source"] = rng.integers(11 << 24, 127 << 24, count)
    frames["destination"] = _HOSTS + rng.integers(1, 255, count)
    frames["source_port"] = rng.integers(32768, 61000, count)
    frames["destination_port"] = rng.choice([80, 443, 22, 8080], count)
    frames["protocol"] = rng.choice([_TCP, _TCP, _UDP], count)
    frames["tcp_flags"] = _ACK
    return frames


_FLOWS = _new_flows(np.random.default_rng(0), 50_000)


def mixed(rng: np.random.Generator, count: int) -> np.ndarray:
    """50,000 TCP and UDP flows to 254 hosts, in random order."""
    return _FLOWS.take(rng.integers(len(_FLOWS), size=count))


def spoofed(rng: np.random.Generator, count: int) -> np.ndarray:
    """Every packet is a new flow, a SYN or UDP, to the same 254 hosts."""
    frames = _new_flows(rng, count)
    frames["tcp_flags"] = _SYN
    return frames


def million_destinations(rng: np.random.Generator, count: int) -> np.ndarray:
    """The mixed sources, to a million hosts at random."""
    frames = mixed(rng, count)
    frames["destination"] = _MANY_HOSTS + rng.integers(1_000_000, size=count)
    return frames


def hundred_targets(rng: np.random.Generator, count: int) -> np.ndarray:
    """A spoofed SYN flood on each of 100 hosts, each in a /24 of its own."""
    frames = spoofed(rng, count)
    frames["protocol"] = _TCP
    frames["destination"] = _HOSTS + 256 * rng.integers(100, size=count) + 10
    return frames


def write(load: Load, packets: int, path: Path) -> None:
    rng = np.random.default_rng(1)
    with path.open("wb") as file:
        file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1))
        for first in range(0, packets, _PIECE):
            frames = load(rng, min(_PIECE, packets - first))
            seconds, frames["microseconds"] = np.divmod(
                (first + np.arange(len(frames))) * 10**6 // PPS, 10**6
            )
            frames["seconds"] = _START + seconds
            frames.tofile(file)


if __name__ == "__main__":
    name, packets, path = sys.argv[1:]
    write(globals()[name], int(packets), Path(path))
