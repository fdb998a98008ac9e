"""The standard scenarios as windows: one set of seeds to rehearse, and another to test."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from ipaddress import ip_network
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from numpy.typing import NDArray

from floodline.feedback.promotion import Errors
from floodline.measure.meter import Meter
from floodline.measure.schema import FEATURE_NAMES, FEATURE_VERSION, LABEL_COLUMN, ORDINARY_LABEL
from floodline.model.file import Model
from floodline.model.preparation import Values
from floodline.offline.inputs import Traffic
from floodline.offline.window_labels import Labeller, WindowCollector
from floodline.offline.windows import read_attacks
from floodline.output_files import whole_file
from floodline.scenarios import ORDINARY, stage, write
from floodline.traffic.record import InputSummary

FILE_NAME = f"standard-2.{FEATURE_VERSION}.parquet"  # raise the first number when the scenes change

_RARER = "syn-ack-reflection ack-flood rst-fin-flood icmp-flood fragment-flood dns-query-flood http-flood"
_RARER += " connection-flood slow-connection gre-flood protocol-flood carpet"
_SCENES = {"syn-flood": 24, "udp-flood": 24, "amplification": 12} | dict.fromkeys(_RARER.split(), 6)
_SCENES |= {name: 4 for name in ORDINARY if name != "multicast-video"}
_PACKETS = 30_000  # in a scene
_SAMPLING = 16
_NO_ONES_TARGET = ip_network("100::/128")  # set aside for discarded traffic
_WINDOWS_OF_AN_ALARM = 2  # the fewest that the detector takes


@dataclass(frozen=True, slots=True)
class Scenes:
    values: Values
    is_attack: NDArray[np.bool_]
    names: pl.Series  # of each window's scene, as "scenario.seed"

    def errors(self, before: Model, after: Model, *, on_marked_targets: bool) -> Iterator[Errors]:
        """For each scenario, the scenes with an attack that is missed or ordinary traffic that alarms."""
        target_of = None if on_marked_targets else lambda row: _NO_ONES_TARGET
        flags = {
            name: model.predict_named(self.values, FEATURE_NAMES, target_of) >= model.manifest.threshold
            for name, model in (("before", before), ("after", after))
        }
        windows = pl.DataFrame({"scene": self.names, "is_attack": self.is_attack, **flags})
        alarms = pl.col("before", "after").sum() >= _WINDOWS_OF_AN_ALARM
        sides = windows.group_by("scene", "is_attack").agg(alarms)
        scenes = sides.group_by("scene").agg((pl.col("before", "after") != pl.col("is_attack")).any())
        scenarios = scenes.group_by(pl.col("scene").str.split(".").list.first())
        return map(Errors._make, scenarios.agg(pl.len(), pl.sum("before", "after")).sort("scene").iter_rows())


def standard_scenes(folder: Path, tell: Callable[[str], None]) -> tuple[Scenes, Scenes]:
    """Those to rehearse, and those to test on. They are simulated once, and kept in the folder."""
    try:
        table = pl.read_parquet(folder / FILE_NAME)
    except (OSError, pl.exceptions.PolarsError):
        table = pl.concat(_simulated(tell)).drop_nulls(LABEL_COLUMN)
        with whole_file(folder / FILE_NAME) as draft:
            table.write_parquet(draft)
        for earlier in set(folder.glob("standard-*.parquet")) - {folder / FILE_NAME}:
            earlier.unlink()
    rehearsal, test = (
        Scenes(
            part.select(FEATURE_NAMES).to_numpy(order="c").astype(np.float32),
            (part[LABEL_COLUMN] != ORDINARY_LABEL).to_numpy(),
            part["scene"],
        )
        for part in (table.filter(~pl.col("is_test")), table.filter("is_test"))
    )
    return rehearsal, test


def _simulated(tell: Callable[[str], None]) -> Iterator[pl.DataFrame]:
    with TemporaryDirectory() as folder:
        capture = Path(folder, "scene.pcap")
        for name, count in _SCENES.items():
            tell(f"simulating {name}")
            for seed in range(2 * count):
                scene, turn = stage(name, seed=seed, budget=_PACKETS), seed // 2
                if turn % 2 and len(inbound := scene.one_way()):
                    scene = inbound
                if turn % 4 == 3 and len(sampled := scene.sampled(_SAMPLING, seed)):
                    scene = sampled
                table = WindowCollector(Meter(), Labeller(read_attacks(write(scene, capture))))
                for batch in Traffic([capture], sampling=scene.sampling).batches(InputSummary(), None):
                    table.feed(batch)
                table.finish()
                yield table.take(f"{name}.{seed}").with_columns(is_test=bool(seed % 2))
