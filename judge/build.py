"""Rebuild the shipped judge: measure the windows of every scene, and `train` on them."""

import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import TypeVar

import polars as pl
from rich.progress import track

import floodline
from floodline.detection.scoring.judge import SHIPPED_JUDGE
from floodline.measure.schema import FEATURE_NAMES
from floodline.model.file import load_model
from judge import corpus
from judge.measuring import windows_of
from judge.networks import PROVIDERS, TELEMETRY_VIEWS, as_scenes, provider_windows, telemetry_windows
from judge.recordings import DATA

WORK = Path("build/judge")
TABLE = WORK / "windows.parquet"

_FOLDS = 3

Item, Result = TypeVar("Item"), TypeVar("Result")


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], what: str, chunk: int = 8
) -> list[Result]:
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        results: Iterable[Result] = pool.map(work, items, chunksize=chunk)
        return list(track(results, what, total=len(items), transient=True))


def with_hard_lanes(scenes: pl.DataFrame, networks: pl.DataFrame) -> pl.DataFrame:
    """A network has millions of windows a day, and none may be false. A first fit finds the hard ones."""
    table, first = WORK / "first.parquet", WORK / "first.floodline"
    pl.concat([scenes, as_scenes(networks)]).write_parquet(table)
    floodline.train(table, first, split="stratified")
    probabilities = load_model(first, trusted=True).predict(
        networks.select(FEATURE_NAMES).to_numpy(order="c")
    )
    return pl.concat([scenes, as_scenes(networks, pl.Series(probabilities))])


def main() -> None:
    if not DATA.is_dir():
        sys.exit("The judge also trains on public recordings: set FLOODLINE_DATA to their folder.")
    WORK.mkdir(parents=True, exist_ok=True)
    scenes = in_parallel(windows_of, corpus.training(), "Measuring scenes")
    networks = in_parallel(provider_windows, PROVIDERS, "Measuring providers")
    networks += in_parallel(telemetry_windows, TELEMETRY_VIEWS, "Measuring telemetry")
    with_hard_lanes(pl.concat(scenes), pl.concat(networks)).write_parquet(TABLE)
    training = floodline.train(TABLE, SHIPPED_JUDGE, folds=_FOLDS)
    print(f"{training.data.rows:,} windows from {training.data.scenes:,} scenes")
    print("Threshold:", training.manifest.threshold)
    print(training.manifest.scores and training.manifest.scores.metrics)


if __name__ == "__main__":
    main()
