"""The one record that every input becomes, and the batches it travels in."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Rows: TypeAlias = NDArray[np.void]
Row: TypeAlias = Any  # one record as a kernel sees it, with its fields as attributes
Bytes: TypeAlias = NDArray[np.uint8]

SECOND = 1_000_000_000

# IP protocols
ICMP, TCP, UDP, GRE, ICMPV6 = 1, 6, 17, 47, 58

# `tcp_flags`
FIN, SYN, RST, PSH, ACK, URG, ECE, CWR = (1 << bit for bit in range(8))

# `fragment`
UNFRAGMENTED, FIRST_FRAGMENT, LATER_FRAGMENT = range(3)

# `kind`. A carrier is a tunnel packet that was opened: the row just before it is what it carried.
PACKET, CARRIER = range(2)

# `known`. A field that is not known holds zero.
KNOWN_PORTS = 1  # or the ICMP type and code
KNOWN_FLAGS = 2  # and the window, unless the row is UNFOLDED
KNOWN_TTL = 4
KNOWN_PAYLOAD_LENGTH = 8
SAMPLED = 16  # the rest of its flow was mostly not seen
UNFOLDED = 32  # made from a flow record: its flags and lengths are a likely share of the flow's

# `wrapping`: what lies between the link header and the outermost IP header. Counts stop at 7.
VLAN_TAG, MPLS_LABEL, PPPOE_SESSION = 1, 8, 64

RECORD = np.dtype(
    [
        ("time", "i8"),  # nanoseconds since the epoch
        ("source_high", "u8"),  # addresses are 128-bit numbers; IPv4 is mapped into ::ffff:0:0/96
        ("source_low", "u8"),
        ("destination_high", "u8"),
        ("destination_low", "u8"),
        ("offset", "i8"),  # where this row's IP header starts in the batch's data
        ("captured", "u4"),  # bytes of the IP packet that are there, without link padding
        ("packets", "u4"),  # how many packets the row stands for
        ("ip_length", "u4"),  # on the wire, with the IP header, for IPv6 too
        ("payload_length", "u4"),  # on the wire, after the transport header
        ("payload_start", "u2"),  # counted from `offset`
        # An ICMP echo has its identifier as both ports. An ICMP error has the ports of the packet
        # that it quotes, swapped, as an answer to that packet would.
        ("source_port", "u2"),
        ("destination_port", "u2"),
        ("window", "u2"),
        ("ingress", "u2"),  # the router and interface that it came in by, as its reader numbers them; or 0
        ("protocol", "u1"),  # after IPv6 extension headers
        ("tcp_flags", "u1"),
        ("ttl", "u1"),
        ("fragment", "u1"),
        ("icmp_type", "u1"),
        ("icmp_code", "u1"),
        ("quoted_protocol", "u1"),  # of the packet that an ICMP error quotes, else 0
        ("kind", "u1"),
        ("known", "u1"),
        ("tunnel_depth", "u1"),  # how many opened tunnels lie around the packet
        ("wrapping", "u1"),
        ("repeats", "u1"),  # how many more packets of the same flow it holds, up to 255; 0 unless UNFOLDED
    ],
    align=True,
)


@dataclass(frozen=True, slots=True)
class Batch:
    """Rows in arrival order and the bytes they point into."""

    rows: Rows
    data: Bytes  # always read-only, so that kernels compile for one array type


class Port(NamedTuple):
    """What an `ingress` number stands for."""

    exporter: str  # its address
    interface: int | None  # its SNMP index


@dataclass(slots=True)
class InputSummary:
    """What a reader has seen so far."""

    frames: int = 0
    records: int = 0
    skipped: dict[str, int] = field(default_factory=dict)  # frames that gave no row, by reason
    notices: list[str] = field(default_factory=list)


def copy_of(rows: Rows) -> Rows:
    return rows.take(np.arange(len(rows)))  # `copy` goes field by field, and takes twenty times as long
