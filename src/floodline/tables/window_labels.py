"""Labelling windows from a list of attacks, and gathering them into a window table."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from floodline.errors import InputError
from floodline.measure.kinds import JUDGED_KINDS, Kind
from floodline.measure.meter import Meter, Tick
from floodline.measure.schema import FEATURE_NAMES, FEATURE_VERSION, LABEL_COLUMN, ORDINARY_LABEL
from floodline.measure.state import TICKS_A_SECOND
from floodline.tables.labels import Label
from floodline.traffic.addresses import Network, meet
from floodline.traffic.record import SECOND

_UDP = {Kind.UDP, Kind.STREAM}
_EVERY_KIND = {Kind(kind) for kind in range(JUDGED_KINDS)}

# The kinds that make up a vector, and those that it can stir up on the side.
_KINDS: dict[str, tuple[set[Kind], set[Kind]]] = {
    "syn-flood": ({Kind.SYN}, set()),
    "syn-ack-reflection": ({Kind.SYN_ACK}, {Kind.RST_FIN, Kind.ICMP}),
    "ack-flood": ({Kind.ACK, Kind.ACK_STREAM}, {Kind.REQUEST, Kind.STALL}),
    "rst-fin-flood": ({Kind.RST_FIN}, set()),
    "udp-flood": (_UDP, {Kind.SERVICE, Kind.DNS_QUERY, Kind.FRAGMENT, Kind.ICMP}),
    "icmp-flood": ({Kind.ICMP}, {Kind.FRAGMENT}),
    "fragment-flood": ({Kind.FRAGMENT, Kind.ICMP, *_UDP}, _EVERY_KIND),
    "amplification": ({Kind.SERVICE, Kind.FRAGMENT}, {Kind.ICMP, *_UDP}),
    "dns-query-flood": ({Kind.DNS_QUERY}, {Kind.SERVICE}),
    "http-flood": ({Kind.REQUEST}, {Kind.SYN, Kind.ACK, Kind.ACK_STREAM, Kind.RST_FIN, Kind.STALL}),
    "connection-flood": ({Kind.SYN}, {Kind.ACK, Kind.RST_FIN}),
    "slow-connection": ({Kind.STALL}, {Kind.SYN, Kind.REQUEST, Kind.ACK}),
    "unknown": ({Kind.TUNNEL, Kind.OTHER, Kind.STREAM}, _EVERY_KIND),
}
VECTORS = tuple(_KINDS)

_ECHO = 2 * SECOND  # an attack stays in the window for a while after its end
_FEWEST_PACKETS_OF_A_PART = 100  # a host's small share of a spread attack is no flood by itself


def family_of(vector: str) -> str:
    return "amplification" if vector.endswith("-amplification") else vector


def check_vector(vector: str, where: str = "") -> None:
    if family_of(vector) not in VECTORS:
        known = ", ".join(VECTORS).replace("amplification", "<service>-amplification")
        raise InputError(f"{where}{vector!r} is not a vector; use one of {known}")


def main_kinds(vector: str) -> set[Kind]:
    return _KINDS[family_of(vector)][0]


def has_risen(packets: NDArray[np.number], usual_pps: NDArray[np.number]) -> NDArray[np.bool_]:
    """True without a baseline."""
    return np.logical_not(packets < 1.5 * usual_pps + 10)


def label_windows(meter: Meter, tick: Tick, labels: Sequence[Label]) -> list[str | None]:
    """Each window's vector, or `benign`, or None where the labels do not settle it."""
    end = tick.end - tick.shift
    current = [label for label in labels if label.start < end <= label.end + _ECHO]
    return [
        _label_window(meter, tick, window, current) if current else ORDINARY_LABEL for window in tick.windows
    ]


def _label_window(meter: Meter, tick: Tick, window: np.void, labels: Sequence[Label]) -> str | None:
    lane = int(window["lane"])
    target, kind = meter.target(lane), meter.kind(lane)
    is_risen = has_risen(window["packets"], window["usual_pps"])
    found: str | None = ORDINARY_LABEL
    for label in labels:
        if not meet(label.target, target):
            continue
        main, side = _KINDS[family_of(label.vector)]
        if kind in main or (kind in side and is_risen):
            found = None
        if (
            kind in main
            and is_risen
            and window["began"] - tick.shift < label.end
            and tick.end - tick.shift - SECOND / 2 < label.end
            and _is_attacked_as_such(target, label.target, int(window["packets"]))
            and not _is_dwarfed(meter, tick, lane, target, main)
        ):
            return label.vector
    return found


def _is_attacked_as_such(target: Network, attacked: Network, packets: int) -> bool:
    if attacked.num_addresses == 1:
        return target == attacked
    return target.prefixlen <= attacked.prefixlen or packets >= _FEWEST_PACKETS_OF_A_PART


def _is_dwarfed(meter: Meter, tick: Tick, lane: int, target: Network, kinds: set[Kind]) -> bool:
    """A vector may use only one of its kinds. A much smaller lane beside it is then ordinary traffic."""
    if len(kinds) == 1:
        return False
    lanes, own = meter.lanes[meter.lanes_inside(target)], meter.lanes[lane]
    rivals = np.isin(lanes["kind"], list(kinds)) & (lanes["tick"] > tick.number - TICKS_A_SECOND)
    return bool(own["packets"] < lanes["packets"][rivals].max() / 5)


class WindowTable:
    """Rows gathered since they were last taken."""

    def __init__(self) -> None:
        self._rows: list[tuple[str, str, int, str | None]] = []
        self._features = [np.zeros((0, len(FEATURE_NAMES)), np.float32)]

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, meter: Meter, tick: Tick, labels: Sequence[str | None]) -> None:
        time = (tick.end - tick.shift) // 1000
        for lane, label in zip(tick.windows["lane"].tolist(), labels, strict=True):
            self._rows.append((str(meter.target(lane)), meter.kind(lane).name.lower(), time, label))
        self._features.append(tick.features)

    def take(self, scene: str) -> pl.DataFrame:
        schema = {"target": pl.String, "kind": pl.String, "time": pl.Int64, LABEL_COLUMN: pl.String}
        rows = pl.DataFrame(self._rows, schema, orient="row")
        features = pl.from_numpy(np.concatenate(self._features), list(FEATURE_NAMES), orient="row").fill_nan(
            None
        )
        del self._rows[:], self._features[1:]
        return rows.hstack(features).select(
            pl.lit(scene).alias("scene"),
            "target",
            "kind",
            pl.col("time").cast(pl.Datetime("us", "UTC")),
            pl.lit(FEATURE_VERSION).alias("feature_version"),
            *FEATURE_NAMES,
            LABEL_COLUMN,
        )
