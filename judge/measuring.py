"""From a scene to its labelled windows, as `floodline windows` measures them."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from zlib import crc32

import numpy as np
import polars as pl

from floodline.measure.classes import TrafficClass
from floodline.measure.meter import Meter, Tick
from floodline.measure.schema import ORDINARY_LABEL
from floodline.offline.window_labels import Labeller, WindowCollector
from floodline.scenarios import START, Scene, write
from floodline.scenarios import Label as SceneLabel
from floodline.scenarios.provider.scene import FLOOD_MARK
from floodline.tables.labels import AttackLabel
from floodline.traffic.addresses import overlaps
from floodline.traffic.captures import read_captures
from floodline.traffic.lenses import Exporter, exported
from floodline.traffic.record import (
    ACK,
    CONNECTION,
    GUESSED_FLAGS,
    SAMPLED,
    SECOND,
    SYN,
    TCP,
    Batch,
    InputSummary,
    Port,
    Rows,
    copy_of,
    joined,
)
from floodline.traffic.reports import as_batch
from judge.corpus import Recipe, any_exporter

EPOCH = int(START.timestamp()) * SECOND

# The share of scenes that lose their DNS names, as a short snap length does.
_NAMELESS, _NAMELESS_IF_SAMPLED = 0.1, 0.4
_LATEST_RECORD, _MOSTLY = 200 * SECOND, 0.6
_ABOUT_NAMES = ("not_dns", "same_name", "same_zone")


class MarkedLabeller(Labeller):
    """A label says only when and where an attack was. The simulator also marks its packets, which shows the
    windows that merely coincide with it, such as a download beside a flood."""

    def __init__(self, labels: Sequence[AttackLabel], marked: Sequence[AttackLabel]) -> None:
        super().__init__(labels)
        self._marked = marked

    def __call__(self, meter: Meter, tick: Tick) -> list[str | None]:
        labels = super().__call__(meter, tick)
        now = tick.end - tick.shift
        current = [each for each in self._marked if each.start < now < each.end + _LATEST_RECORD]
        for number, window in enumerate(tick.windows if current else ()):
            target = meter.target(window["lane"])
            rows = meter.recent_rows(window["lane"], window["began"] - SECOND // 10)
            share = rows["weight"] @ (rows["ingress"] >= FLOOD_MARK) / max(rows["weight"].sum(), 1e-9)
            if not any(overlaps(each.target, target) for each in current):
                # An echo reply is all but the flood itself. The detector knows a victim's replies.
                if share and meter.traffic_class(window["lane"]) == TrafficClass.ICMP:
                    labels[number] = None
            elif len(rows) and share == 0:
                labels[number] = ORDINARY_LABEL
            elif share < _MOSTLY or labels[number] == ORDINARY_LABEL:
                labels[number] = None
        return labels


def batches_of(scene: Scene, exporter: Exporter | None = None) -> list[Batch]:
    with TemporaryDirectory() as folder:
        write(scene, capture := Path(folder, "scene.pcap"))
        batches = [Batch(copy_of(each.rows), each.data) for each in read_captures([capture], InputSummary())]
    first = 0
    for batch in batches:
        is_outermost = batch.rows["tunnel_depth"] == 0  # it follows the rows of what it carries
        packet = first + np.cumsum(is_outermost) - is_outermost
        batch.rows["ingress"] = FLOOD_MARK * scene.rows["is_attack"][packet]
        first += int(is_outermost.sum())
    for batch in batches if scene.sampling > 1 else ():
        batch.rows["packets"] = scene.sampling
        batch.rows["known"] |= SAMPLED
    return [as_batch(exported(joined([each.rows for each in batches]), exporter))] if exporter else batches


def _as_logged(rows: Rows) -> None:
    """An intrusion detector gives no flags for a flow whose SYN it did not see."""
    is_unknown = (rows["protocol"] == TCP) & (rows["tcp_flags"] != SYN) & (rows["kind"] != CONNECTION)
    rows["tcp_flags"][is_unknown] = ACK
    rows["known"][is_unknown] |= GUESSED_FLAGS


def timed(labels: Iterable[SceneLabel]) -> list[AttackLabel]:
    return [
        AttackLabel(
            each.target, EPOCH + int(each.start * SECOND), EPOCH + int(each.end * SECOND), each.vector
        )
        for each in labels
    ]


def measured(
    name: str, batches: Iterable[Batch], labeller: Labeller, ports: Mapping[int, Port] | None = None
) -> pl.DataFrame:
    """A mark stands for no other exporter."""
    marked = {ingress + FLOOD_MARK: port for ingress, port in (ports or {}).items()}
    table = WindowCollector(Meter(ports=marked | dict(ports or {})), labeller)
    for batch in batches:
        table.feed(batch)
    table.finish()
    return table.take(name)


def windows_of(recipe: Recipe) -> pl.DataFrame:
    logging.getLogger("floodline").setLevel(logging.ERROR)
    rng = np.random.default_rng(crc32(recipe.name.encode()))
    scene = recipe.make(rng)
    batches = batches_of(scene, any_exporter(rng) if recipe.as_records else None) if len(scene) else []
    if recipe.as_log:
        for batch in batches:
            _as_logged(batch.rows)
    labels = timed(scene.labels)
    windows = measured(
        recipe.name, batches, MarkedLabeller(labels, labels * scene.rows["is_attack"].any().item())
    )
    if rng.random() < (_NAMELESS if scene.sampling == 1 else _NAMELESS_IF_SAMPLED):
        return windows.with_columns(pl.lit(None, pl.Float32).alias(name) for name in _ABOUT_NAMES)
    return windows
