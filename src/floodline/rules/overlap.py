"""Whether rules cover or overlap each other, and joining or subtracting their ranges and networks."""

from collections.abc import Iterable
from ipaddress import collapse_addresses

from floodline.rules.rule import Ranges, Rule
from floodline.traffic.addresses import Network, contains, overlaps

# The fields of a rule that hold ranges, each with its highest value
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


def ranges_overlap(one: Ranges, other: Ranges) -> bool:
    """Empty ranges stand for every value."""
    return not one or not other or any(a <= d and c <= b for a, b in one for c, d in other)


def merged_ranges(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Sorted, with those that overlap or touch joined."""
    merged: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(high, merged[-1][1])
        else:
            merged.append((low, high))
    return merged


def merged_networks(networks: Iterable[Network], version: int) -> list[Network]:
    """Those of one IP version, without overlaps."""
    return list(collapse_addresses(one for one in networks if one.version == version))  # type: ignore[type-var]


def ports_without(ranges: Ranges, ports: Iterable[int]) -> Ranges:
    """An empty argument stands for every port, but an empty result means that none is left."""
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
