"""From the start of a frame to its IP header: link headers, VLAN tags, MPLS labels and PPPoE.

A function that looks for a position gives, where there is none, a negative reason instead.
"""

from floodline.compiled import inlined
from floodline.traffic.record import MPLS_LABEL, PPPOE_SESSION, VLAN_TAG, Bytes
from floodline.traffic.wire import big16, big32, byte

# Why a frame gives no row. Being negative, they index an array of counts from its end.
NOT_IP, CUT_SHORT, BAD_IP_HEADER, TOO_MANY_TAGS, UNKNOWN_LINK = range(-5, 0)
SKIP_REASONS = ("not-ip", "cut-short", "bad-ip-header", "too-many-tags", "unknown-link-type")

MAX_TAGS = 32

# Link types, as pcap and pcapng number them. 12 and 14 are raw IP as older systems wrote it.
LINK_ETHERNET, LINK_CISCO_HDLC, LINK_COOKED, LINK_COOKED_V2 = 1, 104, 113, 276
LINKS_LOOPBACK = (0, 108)
LINKS_PPP = (9, 50)
LINKS_RAW = (12, 14, 101, 228, 229)

# EtherTypes. GRE's numbers for Ethernet and PPP let one loop follow links and tunnels alike.
IPV4, IPV6, ETHERNET, PPP, PPPOE, MPLS, MPLS_MULTICAST = (
    0x0800,
    0x86DD,
    0x6558,
    0x880B,
    0x8864,
    0x8847,
    0x8848,
)
VLANS = (0x8100, 0x88A8, 0x9100)
OTHER = 0

_PPP_ADDRESS_AND_CONTROL = 0xFF03
_PPP_IPV4, _PPP_IPV6, _PPP_MPLS = 0x21, 0x57, 0x281
_BOTTOM_OF_STACK = 0x100


@inlined
def link_contents(data: Bytes, at: int, end: int, link: int) -> tuple[int, int]:
    """Where a link header ends, and the EtherType of what follows."""
    if link == LINK_ETHERNET:
        return at + 14, big16(data, at + 12, end)
    if link == LINK_COOKED:
        return at + 16, big16(data, at + 14, end)
    if link == LINK_COOKED_V2:
        return at + 20, big16(data, at, end)
    if link == LINK_CISCO_HDLC:
        return at + 4, big16(data, at + 2, end)
    if link in LINKS_RAW:
        return at, IPV4  # the version field tells IPv6 apart
    if link in LINKS_PPP:
        return at, PPP
    if link in LINKS_LOOPBACK:
        return at + 4, IPV4  # behind an address family, which every system numbers in its own way
    return UNKNOWN_LINK, OTHER


@inlined
def find_ip(data: Bytes, at: int, end: int, ether_type: int) -> tuple[int, int]:
    """Where the IP header starts behind any tags, and the `wrapping` that they make."""
    wrapping = tags = 0
    while ether_type != IPV4 and ether_type != IPV6:
        if at > end:
            return CUT_SHORT, 0
        if tags == MAX_TAGS:
            return TOO_MANY_TAGS, 0
        tags += 1
        if ether_type in VLANS:
            at, ether_type = at + 4, big16(data, at + 2, end)
            wrapping += VLAN_TAG if ~wrapping & 7 * VLAN_TAG else 0
        elif ether_type == ETHERNET:
            at, ether_type = at + 14, big16(data, at + 12, end)
        elif ether_type in (MPLS, MPLS_MULTICAST):
            at, ether_type = _label_contents(data, at, end)
            wrapping += MPLS_LABEL if ~wrapping & 7 * MPLS_LABEL else 0
        elif ether_type == PPPOE:
            at, ether_type = at + 6, PPP
            wrapping |= PPPOE_SESSION
        elif ether_type == PPP:
            at, ether_type = _ppp_contents(data, at, end)
        else:
            return NOT_IP, 0
    return at, wrapping


@inlined
def _label_contents(data: Bytes, at: int, end: int) -> tuple[int, int]:
    if not big32(data, at, end) & _BOTTOM_OF_STACK:
        return at + 4, MPLS
    # MPLS does not say what it carries. Like routers, go by the first four bits (RFC 4385).
    version = byte(data, at + 4, end) >> 4
    if version == 0:
        return at + 8, ETHERNET  # a pseudowire, behind its control word
    return at + 4, IPV4 if version == 4 or version == 6 else OTHER


@inlined
def _ppp_contents(data: Bytes, at: int, end: int) -> tuple[int, int]:
    if big16(data, at, end) == _PPP_ADDRESS_AND_CONTROL:
        at += 2
    if byte(data, at, end) & 1:  # a protocol number compressed to one byte
        at, protocol = at + 1, byte(data, at, end)
    else:
        at, protocol = at + 2, big16(data, at, end)
    if protocol in (_PPP_IPV4, _PPP_IPV6):
        return at, IPV4
    return at, MPLS if protocol == _PPP_MPLS else OTHER
