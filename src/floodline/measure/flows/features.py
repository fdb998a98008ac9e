"""From a flow's counts to its features."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from floodline.compiled import inlined, subroutine
from floodline.measure.flow_schema import FLAG_NAMES, FLOW_FEATURES
from floodline.measure.flows.counting import NO_VALUE, signed
from floodline.measure.flows.state import BACKWARD, FORWARD, MICROSECONDS, FlowSlots
from floodline.traffic.record import Row

_FLAGS = len(FLAG_NAMES)
FIN_BIT, RST_BIT, _PSH_BIT, _URG_BIT = map(FLAG_NAMES.index, ("fin", "rst", "psh", "urg"))


def _record(names: Sequence[str], groups: Mapping[str, tuple[str, Any]]) -> np.dtype[np.void]:
    """A float for each name. A group is one field that spans the columns from the given one on."""
    fields: list[tuple[str, Any]] = []
    while (taken := np.dtype(fields).itemsize // 8) < len(names):
        fields.append(groups.get(names[taken], (names[taken], "f8")))
    return np.dtype(fields, align=True)


_STATISTICS = _record(("mean", "std", "max", "min"), {})
_SERIES = {f"{name}_mean": (name, _STATISTICS) for name in ("length", "iat", "active", "idle")}
_OF_SIDE = _record([name.removeprefix("fwd_") for name in FLOW_FEATURES if name.startswith("fwd_")], _SERIES)

# A row of the matrix of features, with names for the kernels to write to
FEATURE_FIELDS = _record(
    list(FLOW_FEATURES),
    {
        **_SERIES,
        "fwd_packets": ("fwd", _OF_SIDE),
        "bwd_packets": ("bwd", _OF_SIDE),
        "fin_count": ("flag_counts", ("f8", _FLAGS)),
        "first_fin": ("first_flags", ("f8", _FLAGS)),
    },
)


@subroutine
def describe_flow(table: FlowSlots, place: int, out: Row) -> None:
    flow: Row = table.flows[place]
    forward: Row = table.sides[2 * place + FORWARD]
    backward: Row = table.sides[2 * place + BACKWARD]
    packets = signed(forward.packets) + signed(backward.packets)
    out.protocol, out.duration = flow.protocol, flow.last
    _describe_side(flow, forward, out.fwd)
    _describe_side(flow, backward, out.bwd)
    ours, theirs = forward.lengths, backward.lengths
    total = ours.total + theirs.total
    out.bytes_per_second, out.pps = _rate(total, flow.last), _rate(packets, flow.last)
    out.length_variance = _variance(total, ours.squares + theirs.squares, packets)
    out.length.mean, out.length.std = total / packets, math.sqrt(out.length_variance)
    out.length.max = max(ours.most, theirs.most)
    out.length.min = min(ours.least, theirs.least) if backward.packets else ours.least
    _describe_series(flow.gaps, packets - 1, out.iat)
    _describe_series(flow.active, signed(flow.active_periods), out.active)
    _describe_series(flow.idle, signed(flow.idle_periods), out.idle)
    for bit in range(_FLAGS):
        out.flag_counts[bit] = forward.flags[bit] + backward.flags[bit]
        out.first_flags[bit] = flow.first_flags >> bit & 1
    out.down_up_ratio = backward.packets / forward.packets
    out.icmp_type, out.icmp_code = _if_known(flow.icmp_type), _if_known(flow.icmp_code)


@inlined
def _describe_side(flow: Row, side: Row, out: Row) -> None:
    packets, total, subflows = signed(side.packets), side.lengths.total, flow.pauses + 1
    out.packets, out.bytes, out.pps = packets, total, _rate(packets, flow.last)
    _describe_series(side.lengths, packets, out.length)
    _describe_series(side.gaps, packets - 1, out.iat)
    out.iat_total = side.gaps.total
    out.psh_count, out.urg_count = side.flags[_PSH_BIT], side.flags[_URG_BIT]
    out.rst_count = side.flags[RST_BIT]
    out.header_bytes, out.header_min, out.data_packets = side.header_bytes, side.header_min, side.data_packets
    out.first_window = _if_known(side.first_window) if packets else np.nan
    out.bulk_bytes = side.bulk_bytes / side.bulks if side.bulks else 0.0
    out.bulk_packets = side.bulk_packets / side.bulks if side.bulks else 0.0
    out.bulk_rate = _rate(side.bulk_bytes, side.bulk_time) if side.bulk_time else 0.0
    out.subflow_packets, out.subflow_bytes = packets / subflows, total / subflows


@inlined
def _describe_series(tally: Row, count: int, out: Row) -> None:
    out.mean = tally.total / count if count > 0 else 0.0
    out.std = math.sqrt(_variance(tally.total, tally.squares, count))
    out.max, out.min = tally.most, tally.least


@inlined
def _variance(total: int, squares: float, count: int) -> float:
    return max(squares - total * (total / count), 0.0) / (count - 1) if count > 1 else 0.0


@inlined
def _rate(amount: int, duration: int) -> float:
    return float(amount) * MICROSECONDS / duration if duration else np.nan


@inlined
def _if_known(value: int) -> float:
    return np.nan if value == NO_VALUE else float(value)
