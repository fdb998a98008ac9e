"""`floodline score` beside a pandas and LightGBM script with like trees, and the memory of long tables."""

import sys
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, TYPE_CHECKING

from benchmarks.runs import run

if TYPE_CHECKING:
    import polars as pl

FLOODLINE = [sys.executable, "-m", "floodline"]
HERE = [sys.executable, "-m", "benchmarks.tables"]
FILES = 10
SCENARIOS = ("web-server", "nat-pool", "dns-server", "syn-flood", "udp-flood", "amplification", "http-flood")


def scene_flows(folder: Path) -> "pl.DataFrame":
    """The labelled flows of simulated scenes. A model of them is left in the folder."""
    import polars as pl

    import floodline
    from floodline.scenarios import stage, write

    scenes = []
    for seed, name in enumerate(SCENARIOS * 3):
        labels = write(stage(name, seed=seed, budget=40_000), folder / "scene.pcap")
        floodline.flows(folder / "scene.pcap", folder / "scene.parquet", labels=labels)
        scenes.append(pl.read_parquet(folder / "scene.parquet").drop_nulls("label"))
    flows = pl.concat(scenes)
    flows.write_parquet(folder / "scene.parquet")
    floodline.train(folder / "scene.parquet", folder / "model")
    return flows


def write_rows(flows: "pl.DataFrame", rows: int, seed: int, file: IO[bytes]) -> None:
    """The flows as CSV, repeated with other durations so that no two rows are equal."""
    import numpy as np
    import polars as pl

    rng = np.random.default_rng(seed)
    for first in range(0, rows, step := rows // 20):
        part = flows.sample(step, with_replacement=True, seed=first + seed)
        part = part.with_columns(pl.col("duration") + rng.integers(10**6, size=step))
        file.write(part.write_csv(include_header=not first).encode())


def write_tables(folder: Path, rows: int) -> None:
    import lightgbm

    from floodline.learn.methods.defaults import TABLE_DEFAULTS
    from floodline.model.file import load_model

    flows = scene_flows(folder)
    columns = load_model(folder / "model").manifest.columns
    training = lightgbm.Dataset(flows.select(columns).to_numpy(), (flows["label"] != "benign").to_numpy())
    training.set_feature_name(list(columns))
    settings = TABLE_DEFAULTS["flows"].boosted | {"objective": "binary"}
    lightgbm.train(settings, training).save_model(folder / "trees.txt")
    for number in range(FILES):
        with (folder / f"{number}.csv").open("wb") as file:
            write_rows(flows, rows, number, file)


def score_with_pandas(folder: Path) -> None:
    import lightgbm
    import pandas as pd

    trees = lightgbm.Booster(model_file=folder / "trees.txt")
    rows = pd.read_csv(folder / "0.csv", usecols=trees.feature_name(), dtype="float32")
    verdicts = pd.DataFrame({"probability": trees.predict(rows[trees.feature_name()])})
    verdicts["attack"] = (verdicts["probability"] >= 0.5).astype(int)
    verdicts["predicted_label"] = verdicts["attack"].map({0: "benign", 1: "attack"})
    verdicts.to_csv(folder / "theirs.csv", index=False)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000, help=f"in each of {FILES} files")
    parser.add_argument("--write", type=Path, help="only write the tables and the models to this folder")
    parser.add_argument("--peer", type=Path, help="only run the peer on this folder")
    options = parser.parse_args()
    if options.write or options.peer:
        return write_tables(options.write, options.rows) if options.write else score_with_pandas(options.peer)
    with TemporaryDirectory() as scratch:
        folder, rows = Path(scratch), options.rows
        run([*HERE, "--write", folder, "--rows", rows])
        tables, score = (
            sorted(folder.glob("?.csv")),
            [*FLOODLINE, "score", "-o", folder / "ours.csv", folder / "model"],
        )
        cases = {
            ("pandas and LightGBM", rows): [*HERE, "--peer", folder],
            ("score", rows): [*score, tables[0]],
            ("score", FILES * rows): [*score, *tables],
            ("train", FILES * rows): [*FLOODLINE, "train", *tables, "-o", folder / "long.model"],
        }
        print("| Program | Rows | Seconds | MB |\n|---|---|---|---|")
        for (name, count), command in cases.items():
            cost = run(command)
            print(f"| {name} | {count:,} | {cost.seconds:.1f} | {cost.megabytes:.0f} |", flush=True)
    return None


if __name__ == "__main__":
    main()
