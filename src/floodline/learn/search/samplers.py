"""What each search proposes next. The same seed and the same losses give the same proposals."""

import math
from collections.abc import Generator, Mapping
from threading import Lock
from typing import Any, TypeAlias

import numpy as np
import optuna
from optuna import samplers
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial
from sklearn.model_selection import ParameterGrid, ParameterSampler

from floodline.learn.search.orca import OrcaSampler
from floodline.learn.spaces import Choice, Space, Span

Settings: TypeAlias = dict[str, Any]
Proposals: TypeAlias = Generator[Settings, float, None]  # each is answered with its loss

_FEWEST_LEVELS, _MOST_LEVELS = 3, 100  # of a span, in a grid
_MOST_GRID_POINTS = 10_000
_QUIETING = Lock()


def proposals(
    search: str, space: Space, planned: int, seed: int, known: tuple[Mapping[str, Any], float] | None
) -> Proposals:
    """`known` is a trial that was made already."""
    if search == "grid":
        return _grid(space, planned, seed)
    distributions = {
        name: _distribution(choices, ordered=search == "cmaes") for name, choices in space.items()
    }
    study = _quiet_study(_sampler(search, planned, seed))
    if known and math.isfinite(known[1]) and (params := _params(space, known[0])):
        study.add_trial(create_trial(params=params, distributions=distributions, value=known[1]))
    return _asked(study, space, distributions)


def _asked(study: optuna.Study, space: Space, distributions: dict[str, BaseDistribution]) -> Proposals:
    while True:
        trial = study.ask(distributions)
        params = trial.params
        loss = yield {
            name: params[name] if isinstance(choices, Span) else choices[params[name]]
            for name, choices in space.items()
        }
        if math.isfinite(loss):
            study.tell(trial, loss)
        else:
            study.tell(trial, state=TrialState.PRUNED)  # which TPE steers away from, unlike a failure


def _sampler(search: str, planned: int, seed: int) -> samplers.BaseSampler:
    # Optuna's own numbers suit hundreds of trials, and would leave a short search wholly random.
    at_random = min(max(planned // 3, 3), 10)
    match search:
        case "random":
            return samplers.RandomSampler(seed)
        case "gp":
            return samplers.GPSampler(seed=seed, n_startup_trials=at_random)
        case "tpe":
            return samplers.TPESampler(seed=seed, n_startup_trials=at_random)
        case "cmaes":
            return samplers.CmaEsSampler(seed=seed, warn_independent_sampling=False)
        case "genetic":
            return samplers.NSGAIISampler(seed=seed, population_size=min(max(planned // 5, 4), 50))
        case "orca":
            return OrcaSampler(seed=seed, trials=planned)
    raise ValueError(f"there is no search {search!r}")


def _quiet_study(sampler: samplers.BaseSampler) -> optuna.Study:
    with _QUIETING:
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        try:
            return optuna.create_study(sampler=sampler)
        finally:
            optuna.logging.set_verbosity(verbosity)


def _distribution(values: Span | Choice, *, ordered: bool) -> BaseDistribution:
    """A choice is searched by its place; as a number for a sampler that takes nothing else."""
    if not isinstance(values, Span):
        return IntDistribution(0, len(values) - 1) if ordered else CategoricalDistribution(range(len(values)))
    if _is_whole(values):
        return IntDistribution(int(values.low), int(values.high), log=values.log)
    return FloatDistribution(values.low, values.high, log=values.log)


def _params(space: Space, settings: Mapping[str, Any]) -> Settings | None:
    """None for settings outside the space."""
    params = {}
    for name, values in space.items():
        value = settings.get(name)
        if isinstance(values, Span) and isinstance(value, int | float) and values.low <= value <= values.high:
            params[name] = value
        elif not isinstance(values, Span) and value in values:
            params[name] = values.index(value)
        else:
            return None
    return params


def _grid(space: Space, planned: int, seed: int) -> Proposals:
    """As fine as the trials can cover, and in random order, so that a part of it is a fair sample."""

    def grid(levels: int) -> dict[str, list[Any]]:
        return {name: _levels(values, levels) for name, values in space.items()}

    levels = _FEWEST_LEVELS
    while levels < _MOST_LEVELS and len(ParameterGrid(grid(levels + 1))) <= planned:
        levels += 1
    points = min(len(ParameterGrid(grid(levels))), _MOST_GRID_POINTS)
    drawn = list(ParameterSampler(grid(levels), points, random_state=seed))
    for place in np.random.default_rng(seed).permutation(points):
        yield {name: drawn[place][name] for name in space}


def _levels(values: Span | Choice, count: int) -> list[Any]:
    if not isinstance(values, Span):
        return list(values)
    spaced = (
        np.geomspace(values.low, values.high, count)
        if values.log
        else np.linspace(values.low, values.high, count)
    )
    return list(np.unique(spaced.round().astype(int) if _is_whole(values) else spaced).tolist())


def _is_whole(span: Span) -> bool:
    return isinstance(span.low, int) and isinstance(span.high, int)
