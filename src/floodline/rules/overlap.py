"""How rules relate, and taking values out of one."""

from collections.abc import Iterable

from floodline.rules.rule import Ranges, Rule
from floodline.traffic.addresses import Network, contains, overlaps

# By each field of ranges, its highest value
RANGE_FIELDS = {
    "source_ports": 0xFFFF,
    "destination_ports": 0xFFFF,
    "windows": 0xFFFF,
    "icmp_types": 0xFF,
    "lengths": 0xFFFF + 40,
    "ttls": 0xFF,
}


def covers(wide: Rule, narrow: Rule) -> bool:
    """Whether the first is sure to match all that the second does."""
    return (
        contains(wide.destination, narrow.destination)
        and wide.protocol in (None, narrow.protocol)
        and not wide.flags_set & ~narrow.flags_set
        and not wide.flags_clear & ~narrow.flags_clear
        and (
            wide.fragment in (None, narrow.fragment)
            or (wide.fragment == "any" and narrow.fragment in ("first", "later"))
        )
        and (not wide.sources or (bool(narrow.sources) and _networks_cover(wide.sources, narrow.sources)))
        and all(_ranges_cover(getattr(wide, name), getattr(narrow, name)) for name in RANGE_FIELDS)
    )


def ranges_meet(one: Ranges, other: Ranges) -> bool:
    """No ranges stand for every value."""
    return not one or not other or any(a <= d and c <= b for a, b in one for c, d in other)


def ports_without(ranges: Ranges, ports: Iterable[int]) -> Ranges:
    """No ranges stand for every port in the argument, and for none in the result."""
    left = ranges or ((0, 0xFFFF),)
    for port in ports:
        sides = (
            side for low, high in left for side in ((low, min(high, port - 1)), (max(low, port + 1), high))
        )
        left = tuple((low, high) for low, high in sides if low <= high)
    return left


def networks_without(networks: Iterable[Network], holes: Iterable[Network]) -> list[Network]:
    left = list(networks)
    for hole in holes:
        around = [piece for piece in left if overlaps(piece, hole) and piece.prefixlen < hole.prefixlen]
        left = [piece for piece in left if not overlaps(piece, hole)]
        left += [part for wider in around for part in wider.address_exclude(hole)]  # type: ignore[arg-type]
    return left


def _networks_cover(wide: Iterable[Network], narrow: Iterable[Network]) -> bool:
    return all(any(contains(outer, inner) for outer in wide) for inner in narrow)


def _ranges_cover(wide: Ranges, narrow: Ranges) -> bool:
    return not wide or (bool(narrow) and all(any(a <= c and d <= b for a, b in wide) for c, d in narrow))
