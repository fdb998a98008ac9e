"""Which addresses can be targets, and the prefixes around them."""

import numpy as np

from floodline.compiled import inlined
from floodline.measure.hashing import Hash
from floodline.measure.state import BLOCK, HOST
from floodline.traffic.addresses import IPV4_MARK
from floodline.traffic.record import Row, Rows

_ZERO = np.uint64(0)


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
def is_target(high: Hash, low: Hash, protected: Rows) -> bool:
    """Group addresses never are: nobody answers on them, and no one host is behind them."""
    if is_ipv4(high, low):
        if (low >> np.uint64(24)) & np.uint64(0xFF) >= np.uint64(224):
            return False
    elif high >> np.uint64(56) == np.uint64(0xFF):
        return False
    begin, end = 0, len(protected)
    while begin < end:
        middle = (begin + end) >> 1
        prefix: Row = protected[middle]
        if high < prefix.first_high or (high == prefix.first_high and low < prefix.first_low):
            end = middle
        elif high > prefix.last_high or (high == prefix.last_high and low > prefix.last_low):
            begin = middle + 1
        else:
            return True
    return len(protected) == 0
