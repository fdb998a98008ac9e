"""Rebuild the shipped judge: write each scene, run `windows` on it, and `train` on the tables."""

import logging
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar
from zlib import crc32

import numpy as np
import polars as pl
from rich.progress import track

import floodline
from floodline.detection.scoring.judge import SHIPPED_JUDGE
from floodline.scenarios import write
from judge import corpus
from judge.corpus import Recipe
from judge.doubts import without_doubtful_labels
from judge.recordings import DATA

WORK = Path("build/judge")
TABLE = WORK / "windows.parquet"

# The share of scenes that lose their DNS names, as a short snap length or a flow record does.
_NAMELESS, _NAMELESS_IF_SAMPLED = 0.1, 0.4
_ABOUT_NAMES = ("not_dns", "same_name", "same_zone")

Item, Result = TypeVar("Item"), TypeVar("Result")


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item], what: str) -> list[Result]:
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        results: Iterable[Result] = pool.map(work, items, chunksize=8)
        return list(track(results, what, total=len(items), transient=True))


def windows_of(recipe: Recipe) -> pl.DataFrame:
    logging.getLogger("floodline").setLevel(logging.ERROR)  # a cropped attack may leave no window
    with TemporaryDirectory() as folder:
        capture, table = Path(folder, f"{recipe.name}.pcap"), Path(folder, "windows.parquet")
        rng = np.random.default_rng(crc32(recipe.name.encode()))
        scene = recipe.make(rng)
        floodline.windows(capture, table, labels=write(scene, capture), sampling=scene.sampling)
        windows = pl.read_parquet(table)
    if rng.random() < (_NAMELESS if scene.sampling == 1 else _NAMELESS_IF_SAMPLED):
        return windows.with_columns(pl.lit(None, pl.Float32).alias(name) for name in _ABOUT_NAMES)
    return windows


def main() -> None:
    if not DATA.is_dir():
        sys.exit("The judge also trains on public recordings: set FLOODLINE_DATA to their folder.")
    WORK.mkdir(parents=True, exist_ok=True)
    table = pl.concat(in_parallel(windows_of, corpus.training(), "Measuring scenes"))
    without_doubtful_labels(table).write_parquet(TABLE)
    training = floodline.train(TABLE, SHIPPED_JUDGE)
    print(f"{training.data.rows:,} windows from {training.data.scenes:,} scenes")
    print("Threshold:", training.manifest.threshold)
    print(training.manifest.scores and training.manifest.scores.metrics)


if __name__ == "__main__":
    main()
