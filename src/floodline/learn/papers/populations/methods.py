"""Paper C's networks: one recurrent layer with L1 and L2 penalties."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from floodline.learn.methods.estimator import settings
from floodline.learn.methods.networks.loop import Schedule
from floodline.learn.papers.common import require
from floodline.learn.papers.populations.features import PopulationMethod
from floodline.learn.papers.recurrent import RecurrentLayer, RecurrentMethod


@settings
class PopulationNetwork(PopulationMethod, RecurrentMethod):
    cell: ClassVar[str] = "lstm"
    both_ways: ClassVar[bool] = False
    paper_settings: ClassVar[Mapping[str, object]] = {
        "epochs": 100,
        "batch_size": 32,
        "learning_rate": 0.001,
        "patience": None,
        "decays": False,
        "features_per_step": 1,
        "logarithms": False,
        "max_rows": None,
        "most_sequences": None,
    }

    max_rows: int | None = 30_000
    units: int = 64
    l1: float = 1e-5
    l2: float = 1e-4

    def _layers(self) -> Sequence[RecurrentLayer]:
        return [(self.cell, self.units, self.both_ways)]

    def _schedule(self) -> Schedule:
        require(self.l1 >= 0 and self.l2 >= 0, "l1 or l2 is below 0")
        return replace(super()._schedule(), l1=self.l1, l2=self.l2)


class Bilstm(PopulationNetwork):
    both_ways = True


class Lstm(PopulationNetwork):
    pass


class Gru(PopulationNetwork):
    cell = "gru"
