"""The improved orca predation algorithm of paper D, and an Optuna sampler that runs it.

The algorithm works on the unit cube. A hunt is a generator: it yields a point and is sent its loss.
"""

import math
from collections.abc import Generator, Iterable, Sequence
from itertools import count
from threading import Lock
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.search_space import intersection_search_space
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial, TrialState

Point: TypeAlias = NDArray[np.float64]
Result = TypeVar("Result")
Hunt: TypeAlias = Generator[Point, float, Result]

FEWEST_ORCAS = 5
_ENCIRCLING = 0.5  # p1: the share of chases that encircle; the others drive
_STRAIGHT = 0.9  # q: the share of drives that go along the line through the best point
_STRAYING = 0.1  # p2: the share of failed attacks that send some coordinates to their lower bound
_LEADERS = 4


class Orca(NamedTuple):
    point: Point
    loss: float


def removed_in_a_round(size: int) -> int:
    return max(size // 10, 1)


class Pod:
    def __init__(self, dimensions: int, rng: np.random.Generator, known: Iterable[Orca] = ()) -> None:
        self.dimensions, self.rng = dimensions, rng
        self.orcas = sorted(known, key=lambda orca: orca.loss)
        self.best = self.orcas[0] if self.orcas else Orca(np.full(dimensions, 0.5), np.inf)  # ever seen

    def hunt(self, size: int, rounds: int) -> Hunt[None]:
        """Endless: after the planned rounds, the circles open wide again."""
        del self.orcas[size:]
        while len(self.orcas) < size:
            self.orcas.append((yield from self._visit(self.rng.random(self.dimensions))))
        for done in count():
            yield from self.remove()
            chasers = yield from self.chase(reach=1 - (done % rounds + 1) / rounds)
            yield from self.attack(chasers)

    def remove(self) -> Hunt[None]:
        """The paper's improvement: the worst start afresh."""
        ranked = np.argsort([orca.loss for orca in self.orcas], kind="stable")
        for place in ranked[-removed_in_a_round(len(ranked)) :]:
            self.orcas[place] = yield from self._visit(self.rng.random(self.dimensions))

    def chase(self, reach: float) -> Hunt[list[Orca]]:
        """Each orca's new place, or its old one if that is no worse."""
        chasers = []
        for place, orca in enumerate(self.orcas):
            drives = self.rng.random() > _ENCIRCLING
            moved = yield from self._visit(self._driven(orca) if drives else self._encircling(place, reach))
            chasers.append(moved if moved.loss < orca.loss else orca)
        return chasers

    def attack(self, chasers: list[Orca]) -> Hunt[None]:
        leaders = _centre(sorted(chasers, key=lambda orca: orca.loss)[:_LEADERS])
        for place, (orca, chaser) in enumerate(zip(self.orcas, chasers, strict=True)):
            pull, swerve = self.rng.uniform(0, 2), self.rng.uniform(-2.5, 2.5)
            others = _centre(self._three_others(chasers, place))
            attacker = yield from self._visit(
                chaser.point + pull * (leaders - chaser.point) + swerve * (others - orca.point)
            )
            self.orcas[place] = attacker if attacker.loss < chaser.loss else (yield from self._adjust(chaser))

    def _driven(self, orca: Orca) -> Point:
        if self.rng.random() <= _STRAIGHT:
            return self.rng.uniform(0, 2) * self.best.point
        step, herding, pull = self.rng.random(3)
        herd = herding * _centre(self.orcas) + (1 - herding) * orca.point
        return np.asarray(orca.point + step * (pull * self.best.point - 2 * herd))

    def _encircling(self, place: int, reach: float) -> Point:
        first, second, third = (orca.point for orca in self._three_others(self.orcas, place))
        return first + self.rng.uniform(-1, 1) * reach * (second - third)

    def _adjust(self, chaser: Orca) -> Hunt[Orca]:
        if self.rng.random() >= _STRAYING:
            return chaser
        lowered = self.rng.random(self.dimensions) < 0.5
        lowered[self.rng.integers(self.dimensions)] = True
        return (yield from self._visit(np.where(lowered, 0, chaser.point)))

    def _three_others(self, orcas: list[Orca], place: int) -> list[Orca]:
        return [orcas[other] for other in self.rng.permutation(np.delete(np.arange(len(orcas)), place))[:3]]

    def _visit(self, point: Point) -> Hunt[Orca]:
        point = np.clip(point, 0, 1)
        orca = Orca(point, (yield point))
        if orca.loss < self.best.loss:
            self.best = orca
        return orca


def _centre(orcas: list[Orca]) -> Point:
    return np.asarray(np.mean([orca.point for orca in orcas], axis=0))


class OrcaSampler(BaseSampler):
    """`trials` is how many are planned: it sets the rounds, over which the circles narrow.

    The study's finished trials join the first pod. Each point depends on the last one's loss, so a trial
    that starts while another runs is drawn at random.
    """

    def __init__(self, *, trials: int = 100, size: int = FEWEST_ORCAS, seed: int | None = None) -> None:
        if size < FEWEST_ORCAS:
            raise ValueError(f"a pod needs at least {FEWEST_ORCAS} orcas, not {size}")
        self._size = size
        self._rounds = max(math.ceil((trials - size) / (2 * size + removed_in_a_round(size))), 1)
        self._rng, self._random = np.random.default_rng(seed), RandomSampler(seed)
        self._space: dict[str, BaseDistribution] = {}
        self._hunt: Hunt[None] | None = None
        self._point: Point = np.zeros(0)
        self._running: int | None = None  # the trial that was given the point
        self._lock = Lock()

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        if len(study.directions) > 1:
            raise ValueError("the orca search takes one objective")
        shared = intersection_search_space(study.get_trials(deepcopy=False))
        return {name: distribution for name, distribution in shared.items() if not distribution.single()}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        with self._lock:
            if not search_space or self._running is not None or "fixed_params" in trial.system_attrs:
                return {}
            if search_space != self._space:
                self._start(study, search_space)
            self._running = trial.number
            return {
                name: _value(distribution, float(share))
                for (name, distribution), share in zip(self._space.items(), self._point, strict=True)
            }

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._random.sample_independent(study, trial, param_name, param_distribution)

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        with self._lock:
            if self._hunt and trial.number == self._running:
                loss = _loss(study, values) if values and state == TrialState.COMPLETE else math.inf
                self._point, self._running = self._hunt.send(loss), None

    def _start(self, study: Study, space: dict[str, BaseDistribution]) -> None:
        known = [
            Orca(
                np.array([_share(distribution, trial.params[name]) for name, distribution in space.items()]),
                _loss(study, trial.values),
            )
            for trial in study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
            if space.keys() <= trial.params.keys()
        ]
        self._space, self._hunt = space, Pod(len(space), self._rng, known).hunt(self._size, self._rounds)
        self._point = next(self._hunt)


def _loss(study: Study, values: Sequence[float]) -> float:
    return values[0] if study.direction == StudyDirection.MINIMIZE else -values[0]


def _ends(numbers: FloatDistribution | IntDistribution) -> tuple[float, float]:
    """Half a step wider, so that the outer values are as likely as the others."""
    low, high = numbers.low - (numbers.step or 0) / 2, numbers.high + (numbers.step or 0) / 2
    return (math.log(low), math.log(high)) if numbers.log else (low, high)


def _value(distribution: BaseDistribution, share: float) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        choices = distribution.choices
        return choices[min(int(share * len(choices)), len(choices) - 1)]
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    low, high = _ends(distribution)
    value = (math.exp if distribution.log else float)(low + share * (high - low))
    if step := distribution.step:
        value = distribution.low + round((value - distribution.low) / step) * step
    return min(max(value, distribution.low), distribution.high)


def _share(distribution: BaseDistribution, value: Any) -> float:
    if isinstance(distribution, CategoricalDistribution):
        return (distribution.to_internal_repr(value) + 0.5) / len(distribution.choices)
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    low, high = _ends(distribution)
    return ((math.log(value) if distribution.log else float(value)) - low) / (high - low)
