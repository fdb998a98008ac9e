"""Which addresses can be targets, the prefixes around them, and which way a packet goes."""

import numpy as np
from numpy.typing import NDArray

from floodline.compiled import inlined
from floodline.measure.hashing import Hash
from floodline.measure.state import BLOCK, HOST, HOST_BITS, OUTGOING_ON_UPLINK
from floodline.traffic.addresses import IPV4_MARK
from floodline.traffic.record import TO_ONE_STATION, Row, Rows

_ZERO = np.uint64(0)
_HOST_BITS = np.array([HOST_BITS[6], HOST_BITS[4]])
_MULTICAST, _BROADCAST = np.uint32(0xE), np.uint32(0xFFFFFFFF)
_BY_INGRESS, _BY_LINK = range(2)
_INWARD, _OUTWARD = 1, 2


@inlined
def is_ipv4(high: Hash, low: Hash) -> bool:
    return bool(high == _ZERO and low >> np.uint64(32) == np.uint64(IPV4_MARK))


@inlined
def prefix_at(high: Hash, low: Hash, level: int) -> tuple[Hash, Hash]:
    if level == HOST:
        return high, low
    if is_ipv4(high, low):
        return high, low & ~np.uint64(0xFF if level == BLOCK else 0xFFFF)
    return high if level == BLOCK else high & ~np.uint64(0xFFFF), _ZERO


@inlined
def target_at(high: Hash, low: Hash, level: int, protected: Rows) -> tuple[Hash, Hash, int]:
    """The first address and the host bits of the target that holds an address at one level."""
    if level == HOST:
        return high, low, 0
    bits, place = _HOST_BITS[1 if is_ipv4(high, low) else 0, level], _place_of(high, low, protected)
    if place >= 0:
        prefix: Row = protected[place]
        if prefix.host_bits < bits:
            return prefix.first_high, prefix.first_low, prefix.host_bits
    first_high, first_low = prefix_at(high, low, level)
    return first_high, first_low, bits


@inlined
def is_one_host(high: Hash, low: Hash, link: int) -> bool:
    """Nobody answers on a group address. Anonymising can move a host among those, as its frames show."""
    if not is_ipv4(high, low):
        is_group = high >> np.uint64(56) == np.uint64(0xFF)
    elif np.uint32(low) == _BROADCAST:
        return False
    else:
        is_group = np.uint32(low) >> np.uint32(28) == _MULTICAST
    return bool(not is_group or link & TO_ONE_STATION)


@inlined
def is_protected(high: Hash, low: Hash, protected: Rows) -> bool:
    return len(protected) == 0 or _place_of(high, low, protected) >= 0


@inlined
def _place_of(high: Hash, low: Hash, protected: Rows) -> int:
    begin, end = 0, len(protected)
    while begin < end:
        middle = (begin + end) >> 1
        prefix: Row = protected[middle]
        if high < prefix.first_high or (high == prefix.first_high and low < prefix.first_low):
            end = middle
        elif high > prefix.last_high or (high == prefix.last_high and low > prefix.last_low):
            begin = middle + 1
        else:
            return middle
    return -1


@inlined
def note_incoming(directions: NDArray[np.uint8], row: Row, protected: Rows) -> None:
    """Of a row to a protected address."""
    if _place_of(row.source_high, row.source_low, protected) < 0:
        directions[_BY_INGRESS, row.ingress] |= _INWARD
        directions[_BY_LINK, row.link >> 1] |= _INWARD


@inlined
def is_outgoing(directions: NDArray[np.uint8], row: Row, protected: Rows, outgoing: int) -> bool:
    """Of a row to another address. With a forged source, only its link or ingress shows the direction."""
    sender = np.int64(row.link >> 1)
    table, path = (_BY_LINK, sender) if sender else (_BY_INGRESS, np.int64(row.ingress))
    if _place_of(row.source_high, row.source_low, protected) >= 0:
        directions[table, path] |= _OUTWARD
        return True
    seen, is_on_uplink = directions[table, path], outgoing == OUTGOING_ON_UPLINK and table == _BY_LINK
    return bool(path and (seen == _OUTWARD or (is_on_uplink and not seen)))
