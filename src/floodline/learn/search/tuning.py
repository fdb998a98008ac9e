"""One fit with the best settings that a search finds. It is given no test rows."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from math import inf, isfinite
from time import monotonic, perf_counter

from sklearn.base import clone

from floodline.errors import InputError
from floodline.learn.data.examples import Indexes
from floodline.learn.evaluation.fitting import Fit, Task, fit
from floodline.learn.methods.estimator import Method
from floodline.learn.methods.registry import needing_extras
from floodline.learn.results import Search, Trial
from floodline.learn.search.budget import MAX_TRIALS, Budget
from floodline.learn.search.journal import Journal, Score
from floodline.learn.search.trials import Bench

_TRIALS_WHEN_NAMED = 20  # of a search that is asked of a method that has none by default
_PLANNED_FOR_A_BUDGET = 100
_FEW_TRIALS = 10
_CLEARLY = 2  # standard errors
_SLACK = 1.3  # on the estimated time of a full fit


def tuned_fit(
    method: Method, task: Task, rows: Indexes, *, validates: bool, threads: int, effort: Budget
) -> Fit:
    def fit_with(settings: dict[str, object]) -> Fit:
        chosen = clone(method).set_params(**settings)
        return fit(chosen, task, rows, validates=validates, threads=threads, effort=effort)

    trials = _trials_wanted(method, effort)
    if trials < 2:
        return fit_with({})
    tried_on, scored_on = task.hold_out(rows)
    if obstacle := _obstacle(method, effort, scored_on):
        plain, was_asked = fit_with({}), effort.trials or effort.search
        return _noted(plain, f"There was no search: {obstacle}.") if was_asked else plain
    bench = Bench.of(method, task, tried_on, scored_on, effort.trial_rows)
    # Under a budget the method's own settings are fitted first: a model to keep, and the time that one takes.
    own = _unless_it_fails(fit_with, {}) if isfinite(effort.deadline) and effort.seconds_left else None
    tuning = _Tuning(bench, effort, threads, own.seconds if own else 0)
    search = tuning.run(trials)
    if own and not search.trials:
        return _noted(own, "There was no search: the budget left no time for one.")
    winner = tuning.winner()
    challenger = _unless_it_fails(fit_with, search.trials[winner].settings) if winner else None
    if challenger and own:
        # Without validation rows both were fitted on the scored ones, and only the trials can judge.
        is_worse = (
            bench.loss_of(challenger) >= bench.loss_of(own) if len(own.validation) else challenger.is_cut
        )
        challenger = None if is_worse else challenger
    if challenger:
        return replace(challenger, search=replace(search, chosen=winner))
    return replace(own or fit_with({}), search=search if search.trials else None)


class _Tuning:
    def __init__(self, bench: Bench, effort: Budget, threads: int, full_seconds: float) -> None:
        self.bench, self.effort, self.threads, self.full_seconds = bench, effort, threads, full_seconds
        self.journal = effort.journals.open(bench.identity()) if effort.journals else Journal()
        self.scores: list[Score] = []
        self.trials: list[Trial] = []
        self.ahead: Iterator[Score | None] | None = None  # of the trials that run elsewhere, in order

    def run(self, wanted: int) -> Search:
        method, effort, start = self.bench.method, self.effort, perf_counter()
        name, is_open = effort.search or method.default_search, wanted == MAX_TRIALS
        space = {key: values for key, values in method.space.items() if key not in effort.fixed}
        with needing_extras():
            from floodline.learn.search.minimise import trials_of  # a fit with no search needs no Optuna

            trials = partial(
                trials_of,
                space=space,
                sampler=name,
                planned=_PLANNED_FOR_A_BUDGET if is_open else wanted,
                seed=self.bench.task.seed,
                first={key: getattr(method, key) for key in space},
            )
            if effort.spread:
                planned = (settings for settings, _ in islice(trials(lambda settings: 0), wanted))
                self.ahead = effort.spread(
                    partial(self.bench.score, threads=self.threads, deadline=inf),
                    [settings for settings in planned if self.journal.get(settings) is None],
                )
            tried = trials(lambda settings: self._try(settings, "" if is_open else f" of {wanted}"))
            for number, _ in enumerate(islice(tried, wanted), 1):
                if len(self.scores) < number:
                    break
        return Search(name, len(self.bench.train), tuple(self.trials), 0, perf_counter() - start)

    def winner(self) -> int:
        """The best trial that there is time to fit in full; of few, only one that is clearly the better."""
        if not self.scores:
            return 0
        own, bar = self.scores[0], self.scores[0].loss
        if own.error is not None and len(self.scores) < _FEW_TRIALS:
            bar -= _CLEARLY * self.bench.standard_error(own.error)
        left = self.effort.seconds_left
        better = [
            (score.loss, place)
            for place, score in enumerate(self.scores)
            if score.loss < bar and self._in_full(score) <= left
        ]
        return min(better, default=(inf, 0))[1]

    def _try(self, settings: dict[str, object], of_so_many: str) -> float:
        """Records no score when the time is up."""
        if self.effort.abandoned.is_set():
            raise KeyboardInterrupt
        reserve = self._in_full(self.scores[self.winner()]) if self.scores else self.full_seconds
        deadline = self.effort.deadline - _SLACK * max(reserve, self.full_seconds)
        usual = sum(score.seconds for score in self.scores) / max(len(self.scores), 1)
        score = self.journal.get(settings)
        is_resumed = score is not None
        if monotonic() + (0 if is_resumed else usual) >= deadline:
            return inf
        if score is None:
            errors = [score.error for score in self.scores if score.error is not None]
            lowest = f", lowest error {min(errors):.2%}" if errors else ""
            self.effort.tell(f"trial {len(self.scores) + 1}{of_so_many}{lowest}")
            score = next(self.ahead) if self.ahead else self.bench.score(settings, self.threads, deadline)
            if score is None:
                return inf
            self.journal.add(settings, score)
        self.scores.append(score)
        self.trials.append(Trial(settings, score.error, score.seconds, score.failure, is_resumed))
        return score.loss

    def _in_full(self, score: Score) -> float:
        """The seconds that a full fit with a trial's settings should take."""
        own = self.scores[0]
        return self.full_seconds * (1 if own.failure else score.seconds / own.seconds)


def _trials_wanted(method: Method, effort: Budget) -> int:
    if effort.trials is not None:
        return effort.trials
    if isfinite(effort.deadline):
        return MAX_TRIALS
    return method.default_trials or (_TRIALS_WHEN_NAMED if effort.search else 0)


def _obstacle(method: Method, effort: Budget, scored_on: Indexes) -> str | None:
    if not method.space.keys() - effort.fixed:
        return (
            "every setting that it would try is fixed" if method.space else "the method has nothing to tune"
        )
    return None if len(scored_on) else "the rows are too few to set some aside for scoring trials"


def _unless_it_fails(fit_with: Callable[[dict[str, object]], Fit], settings: dict[str, object]) -> Fit | None:
    with suppress(InputError):
        fitted = fit_with(settings)
        fitted.check()
        return fitted
    return None


def _noted(fitted: Fit, note: str) -> Fit:
    fitted.method.notes_.append(note)
    return fitted
