"""Rebuild the shipped judge: write each scene, run `windows` on it, and `train` on the tables."""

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
from judge import corpus
from judge.measuring import windows_of
from judge.recordings import DATA

WORK = Path("build/judge")
TABLE = WORK / "windows.parquet"

Item, Result = TypeVar("Item"), TypeVar("Result")


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item], what: str) -> list[Result]:
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        results: Iterable[Result] = pool.map(work, items, chunksize=8)
        return list(track(results, what, total=len(items), transient=True))


def main() -> None:
    if not DATA.is_dir():
        sys.exit("The judge also trains on public recordings: set FLOODLINE_DATA to their folder.")
    WORK.mkdir(parents=True, exist_ok=True)
    table = pl.concat(in_parallel(windows_of, corpus.training(), "Measuring scenes"))
    table.write_parquet(TABLE)
    training = floodline.train(TABLE, SHIPPED_JUDGE)
    print(f"{training.data.rows:,} windows from {training.data.scenes:,} scenes")
    print("Threshold:", training.manifest.threshold)
    print(training.manifest.scores and training.manifest.scores.metrics)


if __name__ == "__main__":
    main()
