"""The public recordings, and the harder scenes that are made from them."""

import csv
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from floodline.scenarios import Scene, load_recording, overlay
from floodline.traffic.addresses import parse_network

DATA = Path(os.environ.get("FLOODLINE_DATA", Path(__file__).parents[2] / "shared" / "data"))
LOAD = Path(__file__).with_name("load")
SHARED_ADDRESS = "192.0.2.10"


@dataclass(frozen=True)
class Recording:
    path: Path
    origin: str
    may_train: bool
    target: str | None = None  # the rest is for attacks
    vector: str | None = None
    is_required: bool = False

    @property
    def name(self) -> str:
        return self.path.name.split(".pcap")[0]

    @cache  # noqa: B019 (the recordings are few, and live as long as the process)
    def scene(self) -> Scene:
        scene = load_recording(self.path)
        if not self.vector:
            return scene
        return replace(scene, targets=(parse_network(self.target),)).labelled(self.vector)


def listed(kind: str) -> list[Recording]:
    """The recordings of `attacks` or `ordinary`; none if the data are not there."""
    if not DATA.is_dir():
        return []
    with (DATA / f"{kind}.tsv").open(newline="") as file:
        return [
            Recording(
                DATA / row["file"],
                row["origin"],
                row["may_train_shipped_model"] == "yes",
                row.get("target"),
                row.get("vector"),
                row.get("grade") == "required",
            )
            for row in csv.DictReader(file, delimiter="\t")
        ]


def recorded_load() -> list[Recording]:
    """Real servers and clients, from `python -m testbed record`."""
    return [Recording(path, "testbed", may_train=True) for path in sorted(LOAD.glob("*.pcap.xz"))]


def merged(recordings: Sequence[Recording], address: str = SHARED_ADDRESS) -> Scene:
    """All at once, with the busiest host of each at one address."""
    return overlay(*(each.scene().moved(address, salt) for salt, each in enumerate(recordings, 1)))


def laid_over(attack: Scene, ordinary: Scene, delay: float) -> Scene:
    return overlay(attack.moved(ordinary.targets[0], salt=1000).delayed(delay), ordinary)
