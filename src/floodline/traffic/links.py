"""From the start of a frame to its IP header: link headers, VLAN tags, MPLS labels and PPPoE.

A function that looks for a position gives, where there is none, a negative reason instead.
"""

from floodline.compiled import inlined, subroutine
from floodline.traffic.record import MPLS_LABEL, PPPOE_SESSION, VLAN_TAG, Bytes
from floodline.traffic.services import ETHERNET_HEADER
from floodline.traffic.wire import big16, big32, byte, little16

# Why a frame gives no row. Being negative, they index an array of counts from its end.
_NOT_IP, CUT_SHORT, BAD_IP_HEADER, TOO_MANY_TAGS, UNKNOWN_LINK = range(-5, 0)
SKIP_REASONS = ("not-ip", "cut-short", "bad-ip-header", "too-many-tags", "unknown-link-type")

MAX_TAGS = 32


# Link types, as pcap and pcapng number them. 12 and 14 are raw IP as older systems wrote it.
LINK_ETHERNET, LINK_CISCO_HDLC, LINK_COOKED, LINK_COOKED_V2 = 1, 104, 113, 276
LINK_PFLOG, LINK_NFLOG = 117, 239
LINKS_LOOPBACK = (0, 108)
LINKS_PPP = (9, 50)
LINK_RAW = 101
LINKS_RAW = (12, 14, LINK_RAW, 228, 229)

# EtherTypes. GRE's numbers for Ethernet and PPP let one loop follow links and tunnels alike.
IPV4 = 0x0800
IPV6 = 0x86DD
ETHERNET = 0x6558
PPP = 0x880B
PPPOE = 0x8864
MPLS = 0x8847
MPLS_MULTICAST = 0x8848
VLANS = (0x8100, 0x88A8, 0x9100)
OTHER = 0

_PPP_ADDRESS_AND_CONTROL = 0xFF03
_PPP_IPV4, _PPP_IPV6, _PPP_MPLS = 0x21, 0x57, 0x281
_BOTTOM_OF_STACK = 0x100
_NFLOG_PACKET_HEADER, _NFLOG_PAYLOAD = 1, 9
_LINUX_IP_FAMILIES = (2, 10)


@inlined
def link_contents(data: Bytes, at: int, end: int, link: int) -> tuple[int, int]:
    """Where a link header ends, and the EtherType of what follows."""
    if link == LINK_ETHERNET:
        return at + ETHERNET_HEADER, big16(data, at + 12, end)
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
    if link == LINK_PFLOG:
        return at + (byte(data, at, end) + 3 & ~3), IPV4  # its length varies, and leaves out the padding
    if link == LINK_NFLOG:
        return _nflog_contents(data, at, end)
    return UNKNOWN_LINK, OTHER


@subroutine
def _nflog_contents(data: Bytes, at: int, end: int) -> tuple[int, int]:
    payload, _ = nflog_attribute(data, at, end, _NFLOG_PAYLOAD)
    if byte(data, at, end) in _LINUX_IP_FAMILIES:
        return payload, IPV4
    header, _ = nflog_attribute(data, at, end, _NFLOG_PACKET_HEADER)  # bridges log any EtherType
    return payload, big16(data, header, end) if header >= 0 else OTHER


@subroutine
def nflog_attribute(data: Bytes, at: int, end: int, wanted: int) -> tuple[int, int]:
    """Where its value starts, and its size. See linux/netfilter/nfnetlink_log.h."""
    at += 4
    # Lengths and types are in the byte order of the machine that logged. The first type is below 256.
    is_big_endian = byte(data, at + 2, end) == 0
    for _ in range(MAX_TAGS):
        if is_big_endian:
            size, attribute = big16(data, at, end), big16(data, at + 2, end)
        else:
            size, attribute = little16(data, at, end), little16(data, at + 2, end)
        if size < 4:
            return CUT_SHORT, 0
        if attribute == wanted:
            return at + 4, size - 4
        at += size + 3 & ~3
    return TOO_MANY_TAGS, 0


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
            at, ether_type = at + ETHERNET_HEADER, big16(data, at + 12, end)
        elif ether_type in (MPLS, MPLS_MULTICAST):
            at, ether_type = _label_contents(data, at, end)
            wrapping += MPLS_LABEL if ~wrapping & 7 * MPLS_LABEL else 0
        elif ether_type == PPPOE:
            at, ether_type = at + 6, PPP
            wrapping |= PPPOE_SESSION
        elif ether_type == PPP:
            at, ether_type = _ppp_contents(data, at, end)
        else:
            return _NOT_IP, 0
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
