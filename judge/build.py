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
from floodline.measure.schema import FEATURE_NAMES, LABEL_COLUMN, ORDINARY_LABEL
from floodline.model.file import load_model
from judge import corpus
from judge.measuring import windows_of
from judge.networks import PROVIDERS, TELEMETRY_VIEWS, as_scenes, provider_windows, telemetry_windows
from judge.recordings import DATA

WORK = Path("build/judge")
TABLE = WORK / "windows.parquet"

_FOLDS = 3
_ORDINARY_AT_A_HOST = ("ack", "ack_stream", "rst_fin")
_ORDINARY_AT_A_PREFIX = ("udp", "stream", "other", "dns_query", "icmp")
_LEAST_RISE = 1.3
_MOST_RETRIES_PPS = 5000

Item, Result = TypeVar("Item"), TypeVar("Result")


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], what: str, chunk: int = 8
) -> list[Result]:
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        results: Iterable[Result] = pool.map(work, items, chunksize=chunk)
        return list(track(results, what, total=len(items), transient=True))


def as_the_evidence_shows(windows: pl.DataFrame) -> pl.DataFrame:
    """Networks are full of ACKs, resets and web requests, and summed over a prefix of UDP too. Where the
    input shows no more of these than their shape, they are ordinary without a rise, whatever they were."""
    kind, is_prefix = pl.col("kind"), pl.col("is_prefix") == 1
    looks_ordinary = kind.is_in(_ORDINARY_AT_A_HOST) | (is_prefix & kind.is_in(_ORDINARY_AT_A_PREFIX))
    is_like_clients = (kind == "request") & (pl.col("is_reported") == 1)
    has_not_risen = pl.col("least_rise").fill_null(0) < _LEAST_RISE
    is_unproven = ((looks_ordinary & (pl.col("sampling") > 1)) | is_like_clients) & has_not_risen
    # Large downloads are acknowledged so. Only the data that go the other way tell them from a flood.
    is_like_downloads = (
        (kind == "ack_stream")
        & (pl.col("without_payload") > 0.5)
        & (pl.col("same_flow") > pl.col("same_source") / 2)
        & pl.col("answered").is_null()
    )
    # Only a baseline tells the retries of a dead server's clients from a flood, and floods are commoner.
    is_like_a_flood = (
        (kind == "syn")
        & (pl.col(LABEL_COLUMN) == ORDINARY_LABEL)
        & pl.col("least_rise").is_null()
        & (pl.col("share_of_target") > 0.8)
        & (pl.col("same_source") < 0.25)
        & (pl.col("least_pps") > _MOST_RETRIES_PPS)
    )
    label = pl.when(is_unproven | is_like_downloads).then(pl.lit(ORDINARY_LABEL))
    label = label.when(is_like_a_flood).then(None).otherwise(LABEL_COLUMN)
    return windows.with_columns(label.alias(LABEL_COLUMN))


def is_real() -> pl.Expr:
    """Whether a window comes from a scene that holds a recording."""
    scene = pl.col("scene")
    recordings = [recipe.name for recipe in corpus.recorded() + corpus.programs()]
    return scene.is_in(recordings) | scene.str.starts_with("telemetry.")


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
    with_hard_lanes(*(as_the_evidence_shows(pl.concat(each)) for each in (scenes, networks))).write_parquet(
        TABLE
    )
    training = floodline.train(TABLE, SHIPPED_JUDGE, folds=_FOLDS)
    print(f"{training.data.rows:,} windows from {training.data.scenes:,} scenes")
    print("Threshold:", training.manifest.threshold)
    print(training.manifest.scores and training.manifest.scores.metrics)


if __name__ == "__main__":
    main()
