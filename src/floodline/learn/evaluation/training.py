"""`floodline.train` and `floodline.compare`: methods fitted to labelled tables, and scored without leaks."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

from floodline.arguments import AnyPath, as_paths, as_words
from floodline.cluster.connection import connected
from floodline.errors import InputError
from floodline.learn.methods.registry import BASELINES, DEFAULT, needing_extras
from floodline.learn.results import Comparison, Outcome, Training
from floodline.learn.search.budget import BLIND_SEARCHES, Budget
from floodline.learn.search.journal import Journals
from floodline.output_files import FileKind, check_output
from floodline.tables.windows import is_window_table
from floodline.tabular.write import CSV, PARQUET
from floodline.views.learning.reports import check_report, write_report

with needing_extras():
    from floodline.learn.evaluation.experiment import Result, run
    from floodline.learn.evaluation.setup import Options, Study, files_of, name_of, prepare_study
    from floodline.learn.export.saving import save
    from floodline.learn.methods.candidates import Candidate, candidates, titles_of
    from floodline.learn.methods.estimator import Method, MethodFailedError

if TYPE_CHECKING:
    from floodline.cluster.workers import Workers

_PACKED = (".gz", ".zst", ".xz", ".bz2")


def train(
    tables: AnyPath | Iterable[AnyPath],
    output: AnyPath,
    *,
    method: str = DEFAULT,
    report: AnyPath | None = None,
    tell: Callable[[str], None] | None = None,
    **options: Any,
) -> Training:
    """Train a model on labelled flow or window tables (files or folders), and save it as `output`.

    `options` are the fields of `Options`, `report` names an HTML file to write, and
    `tell` hears of progress. Without a budget, the same tables and seed give the same file.
    Raises InputError, and writes nothing, for unusable input.
    """
    chosen, paths, output = Options(**options), as_paths(tables), Path(output)
    effort, journals = effort_of(chosen, tell)
    files, test_files = files_of(paths, chosen)
    _check_model_name(output, [*files, *test_files])
    check_report(report, [*files, *test_files, output])
    (entrant,) = candidates([method], chosen)
    if isinstance(entrant.method, InputError):
        raise entrant.method
    study = prepare_study(paths, chosen, [entrant.method])
    try:
        result = run_entrant(
            entrant._replace(title=entrant.name), study, effort, to_save=True, by_size=bool(report)
        )
    except MethodFailedError as error:
        raise MethodFailedError(f"{name_of(files)}: {entrant.name} failed: {error}") from None
    manifest = save(result, output, files, chosen.labelling)
    training = write_report(Training(output, manifest, study.data, result.outcome, study.warnings), report)
    journals.remove()
    return training


def compare(
    tables: AnyPath | Iterable[AnyPath],
    *,
    methods: str | Iterable[str] = (DEFAULT,),
    cluster: str | None = None,
    report: AnyPath | None = None,
    tell: Callable[[str], None] | None = None,
    **options: Any,
) -> Comparison:
    """Score methods on one split of the same tables, beside the floors. `options` are as for `train`.

    A method is a name, a name with its own settings as in "gru:epochs=5,batch_size=64", or "all".
    `cluster` (HOST:PORT or "local") spreads the methods over Ray, or the trials of a random or grid search.
    """
    chosen, paths = Options(**options), as_paths(tables)
    if cluster is not None and chosen.budget:
        raise InputError("a budget shares out the time of one machine; on a cluster, give --trials instead")
    effort, journals = effort_of(chosen, tell)
    files, test_files = files_of(paths, chosen)
    check_report(report, [*files, *test_files])
    field = candidates(titles_of(as_words(methods), on_windows=is_window_table(files[0])), chosen)
    floors = candidates(BASELINES, Options(seed=chosen.seed))
    study = prepare_study(
        paths, chosen, [entrant.method for entrant in field if isinstance(entrant.method, Method)]
    )
    if not study.split.parts:
        raise InputError(f"{name_of(study.data.files)}: too small to compare on: {study.split.description}")
    # The floors go first, so that the methods can share all the time that is left.
    of_floors = [_outcome(floor, study, Budget(tell=effort.tell), bool(report)) for floor in floors]
    with connected(cluster) as workers:
        outcomes = _outcomes(field, study, effort, bool(report), workers)
    comparison = write_report(Comparison(study.data, (*outcomes, *of_floors), study.warnings), report)
    journals.remove()
    return comparison


def effort_of(options: Options, tell: Callable[[str], None] | None) -> tuple[Budget, Journals]:
    journals = Journals()
    effort = Budget(
        search=options.search,
        trials=options.trials,
        trial_rows=options.trial_rows,
        deadline=monotonic() + (options.budget or inf),
        journals=journals,
    )
    return replace(effort, tell=tell) if tell else effort, journals


def _outcomes(
    field: list[Candidate], study: Study, effort: Budget, for_report: bool, workers: "Workers | None"
) -> list[Outcome]:
    if workers and effort.search in BLIND_SEARCHES and effort.trials != 0:
        effort = replace(effort, spread=workers.fits)
    elif workers:
        effort.tell("fitting on the cluster")
        asked = partial(Budget, search=effort.search, trials=effort.trials, trial_rows=effort.trial_rows)
        return list(workers.fits(lambda entrant: _outcome(entrant, study, asked(), for_report), field))
    return [
        _outcome(entrant, study, effort.share(len(field) - place), for_report)
        if effort.seconds_left or not place
        else Outcome(method=entrant.title, failure="the budget was used up before its turn")
        for place, entrant in enumerate(field)
    ]


def _outcome(entrant: Candidate, study: Study, effort: Budget, for_report: bool) -> Outcome:
    if isinstance(entrant.method, InputError):
        return Outcome(method=entrant.title, failure=str(entrant.method))
    try:
        return run_entrant(
            entrant, study, effort, to_save=False, by_size=for_report and entrant.method.is_quick
        ).outcome
    except InputError as error:
        return Outcome(method=entrant.title, failure=str(error))


def run_entrant(entrant: Candidate, study: Study, effort: Budget, *, to_save: bool, by_size: bool) -> Result:
    assert isinstance(entrant.method, Method)
    effort = replace(effort.about(entrant.title), fixed=frozenset(entrant.settings))
    try:
        with needing_extras():
            return run(
                entrant.title,
                entrant.method,
                study.task,
                study.split,
                to_save=to_save,
                by_size=by_size,
                effort=effort,
            )
    except Exception as error:
        if isinstance(error, InputError) or not entrant.settings:
            raise
        # Each library refuses a value in its own way, and only once it is used.
        given = ", ".join(f"{name}={value}" for name, value in entrant.settings.items())
        raise MethodFailedError(f"with {given}: {str(error).strip() or type(error).__name__}") from error


def _check_model_name(output: Path, files: list[Path]) -> None:
    check_output(output, files, FileKind.MODEL)
    # As in `train -o *.csv`, with the model's name forgotten
    if output.suffix.lower() in (CSV, PARQUET) or output.suffix.lower() in _PACKED:
        raise InputError(f"{output}: that is a table's name; give the model another, such as model.floodline")
