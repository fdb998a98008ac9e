"""From a scene to its labelled windows, as `floodline windows` measures them."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from zlib import crc32

import numpy as np
import polars as pl

from floodline.measure.meter import Meter
from floodline.scenarios import START, Scene, write
from floodline.scenarios import Label as SceneLabel
from floodline.tables.labels import Label
from floodline.tables.window_labels import WindowTable
from floodline.traffic.captures import read_captures
from floodline.traffic.lenses import Exporter, exported
from floodline.traffic.record import SAMPLED, SECOND, Batch, InputSummary, Port, copy_of, joined
from floodline.traffic.reports import as_batch
from judge.corpus import Recipe, any_exporter

EPOCH = int(START.timestamp()) * SECOND

# The share of scenes that lose their DNS names, as a short snap length does.
_NAMELESS, _NAMELESS_IF_SAMPLED = 0.1, 0.4
_ABOUT_NAMES = ("not_dns", "same_name", "same_zone")


def batches_of(scene: Scene, exporter: Exporter | None = None) -> list[Batch]:
    with TemporaryDirectory() as folder:
        write(scene, capture := Path(folder, "scene.pcap"))
        batches = [Batch(copy_of(each.rows), each.data) for each in read_captures([capture], InputSummary())]
    for batch in batches if scene.sampling > 1 else ():
        batch.rows["packets"] = scene.sampling
        batch.rows["known"] |= SAMPLED
    return [as_batch(exported(joined([each.rows for each in batches]), exporter))] if exporter else batches


def timed(labels: Iterable[SceneLabel]) -> list[Label]:
    return [
        Label(each.target, EPOCH + int(each.start * SECOND), EPOCH + int(each.end * SECOND), each.vector)
        for each in labels
    ]


def measured(
    name: str, batches: Iterable[Batch], labels: Sequence[Label], ports: Mapping[int, Port] | None = None
) -> pl.DataFrame:
    table = WindowTable(Meter(ports=ports), labels)
    for batch in batches:
        table.feed(batch)
    table.finish()
    return table.take(name)


def windows_of(recipe: Recipe) -> pl.DataFrame:
    logging.getLogger("floodline").setLevel(logging.ERROR)
    rng = np.random.default_rng(crc32(recipe.name.encode()))
    scene = recipe.make(rng)
    batches = batches_of(scene, any_exporter(rng) if recipe.as_records else None) if len(scene) else []
    windows = measured(recipe.name, batches, timed(scene.labels))
    if rng.random() < (_NAMELESS if scene.sampling == 1 else _NAMELESS_IF_SAMPLED):
        return windows.with_columns(pl.lit(None, pl.Float32).alias(name) for name in _ABOUT_NAMES)
    return windows
