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
from floodline.traffic.record import SECOND, Batch

_UDP = {Kind.UDP, Kind.STREAM}
_TCP_CONTROL = {Kind.SYN, Kind.SYN_ACK, Kind.ACK, Kind.ACK_STREAM, Kind.RST_FIN}
_GUESSED_FLAGS = FEATURE_NAMES.index("guessed_flags")
_EVERY_KIND = {Kind(kind) for kind in range(JUDGED_KINDS)}

# The kinds that make up a vector, and those that it can stir up on the side.
_KINDS: dict[str, tuple[set[Kind], set[Kind]]] = {
    "syn-flood": ({Kind.SYN}, {Kind.RST_FIN}),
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
_BASELINE_TAKES = 5 * SECOND
_FEWEST_PACKETS_OF_A_PART = 100  # a host's small share of a spread attack is no flood by itself

# Fewer packets in a second, as at the foot of a ramp, are no flood yet and look like much that is ordinary.
_FEWEST_PACKETS = {Kind.STALL: 0, Kind.REQUEST: 300} | dict.fromkeys((Kind.SYN, Kind.SYN_ACK), 50)
_FEWEST_PACKETS |= dict.fromkeys((Kind.SERVICE, Kind.FRAGMENT, Kind.TUNNEL), 20)
_FEWEST_OTHER_PACKETS = 200


def family_of(vector: str) -> str:
    return "amplification" if vector.endswith("-amplification") else vector


def check_vector(vector: str, where: str = "") -> None:
    if family_of(vector) not in VECTORS:
        known = ", ".join(VECTORS).replace("amplification", "<service>-amplification")
        raise InputError(f"{where}{vector!r} is not a vector; use one of {known}")


def main_kinds(vector: str) -> set[Kind]:
    return _KINDS[family_of(vector)][0]


def has_risen(packets: NDArray[np.number], usual_pps: NDArray[np.number] | float) -> NDArray[np.bool_]:
    """True without a baseline."""
    return np.logical_not(packets < 1.5 * usual_pps + 10)


class Labeller:
    """Gives each window its vector, or `benign`, or None where the labels do not settle it."""

    def __init__(self, labels: Sequence[Label]) -> None:
        self._labels = labels
        self._usual_pps: dict[tuple[Label, Network, Kind], float] = {}  # as each attack began

    def __call__(self, meter: Meter, tick: Tick) -> list[str | None]:
        began, ended = (tick.windows[name] - tick.shift for name in ("began", "ended"))
        first, last = began.min(initial=tick.end) - _ECHO, ended.max(initial=0)
        current = [label for label in self._labels if label.start <= last and first <= label.end]
        return [
            self._label(meter, tick, number, current) if current else ORDINARY_LABEL
            for number in range(len(began))
        ]

    def _label(self, meter: Meter, tick: Tick, number: int, labels: Sequence[Label]) -> str | None:
        window, has_guessed_flags = tick.windows[number], tick.features[number, _GUESSED_FLAGS] > 1 / 2
        lane, packets = int(window["lane"]), int(window["packets"])
        target, kind = meter.target(lane), meter.kind(lane)
        began, ended = window["began"] - tick.shift, window["ended"] - tick.shift
        found: str | None = ORDINARY_LABEL
        for label in labels:
            if not (meet(label.target, target) and label.start <= ended and began <= label.end + _ECHO):
                continue
            main, side = _KINDS[family_of(label.vector)]
            if has_guessed_flags and main <= _TCP_CONTROL:
                main = _TCP_CONTROL
            is_usual_known = label.start + tick.shift >= meter.observed_from + _BASELINE_TAKES
            usual_pps = window["usual_pps"] if is_usual_known else np.nan
            is_risen = has_risen(
                window["packets"], self._usual_pps.setdefault((label, target, kind), usual_pps)
            )
            if kind in main or (kind in side and is_risen):
                found = None
            if (
                kind in main
                and is_risen
                and began < label.end
                and ended < label.end + SECOND * (1 if meter.lanes[lane]["is_reported"] else 1 / 2)
                and packets >= _FEWEST_PACKETS.get(kind, _FEWEST_OTHER_PACKETS)
                and _is_attacked_as_such(target, label.target, packets)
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
    return bool(own["packets"] < lanes["packets"][rivals].max(initial=0) / 5)


class WindowTable:
    """The windows of a meter, gathered since they were last taken. No detector sees them, so no label or
    verdict can reach their features."""

    def __init__(self, meter: Meter, labeller: Labeller | None) -> None:
        self._meter, self._labeller = meter, labeller
        self.rows = self.attack_rows = 0
        self._rows: list[tuple[str, str, int, str | None]] = []
        self._features = [np.zeros((0, len(FEATURE_NAMES)), np.float32)]

    def __len__(self) -> int:
        return len(self._rows)

    def feed(self, batch: Batch) -> None:
        for tick in self._meter.feed(batch):
            self._add(tick)

    def finish(self) -> None:
        for tick in self._meter.finish():
            self._add(tick)

    def _add(self, tick: Tick) -> None:
        meter = self._meter
        labels = self._labeller(meter, tick) if self._labeller else [None] * len(tick.windows)
        self.rows += len(labels)
        self.attack_rows += sum(label not in (None, ORDINARY_LABEL) for label in labels)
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
