"""`floodline.train` and `floodline.compare`: methods fitted to labelled tables, and scored without leaks."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from floodline.api.arguments import AnyPath, as_paths
from floodline.api.reports import check_report, write_report
from floodline.errors import InputError
from floodline.learn.methods import DEFAULT, FLOORS, make_method, needing_extras
from floodline.learn.results import Comparison, Outcome, Training
from floodline.output import check_output
from floodline.tables.write import CSV, PARQUET

with needing_extras():
    from floodline.api.study import Options, files_of, name_of, prepare_study
    from floodline.learn.estimator import MethodFailedError
    from floodline.learn.experiment import run
    from floodline.learn.saving import save

_PACKED = (".gz", ".zst", ".xz", ".bz2")


def train(
    tables: AnyPath | Iterable[AnyPath],
    output: AnyPath,
    *,
    method: str = DEFAULT,
    report: AnyPath | None = None,
    **options: Any,
) -> Training:
    """Train a model on labelled flow or window tables (files or folders), and save it as `output`.

    `options` are the fields of `floodline.api.study.Options`, and `report` names an HTML file to write.
    The same tables and seed give the same file. Raises InputError, and writes nothing, for unusable input.
    """
    chosen, paths, output = Options(**options), as_paths(tables), Path(output)
    files, test_files = files_of(paths, chosen)
    _check_model_name(output, [*files, *test_files])
    check_report(report, [*files, *test_files, output])
    estimator = make_method(method, chosen.seed)
    study = prepare_study(paths, chosen, [estimator])
    try:
        result = run(method, estimator, study.task, study.split, to_save=True, by_size=bool(report))
    except MethodFailedError as error:
        raise MethodFailedError(f"{name_of(files)}: {method} failed: {error}") from None
    manifest = save(result, output, files, chosen.labelling)
    return write_report(Training(output, manifest, study.data, result.outcome, study.warnings), report)


def compare(
    tables: AnyPath | Iterable[AnyPath],
    *,
    methods: str | Iterable[str] = (DEFAULT,),
    report: AnyPath | None = None,
    on_method: Callable[[str], None] | None = None,
    **options: Any,
) -> Comparison:
    """Score methods on one split of the same tables, beside the floors. `options` are as for `train`."""
    chosen, paths = Options(**options), as_paths(tables)
    check_report(report, [file for side in files_of(paths, chosen) for file in side])
    names = [name for name in ([methods] if isinstance(methods, str) else methods) if name not in FLOORS]
    estimators = {name: make_method(name, chosen.seed) for name in (*names, *FLOORS)}
    study = prepare_study(paths, chosen, list(estimators.values()))
    if not study.split.parts:
        raise InputError(f"{name_of(study.data.files)}: too small to compare on: {study.split.description}")
    outcomes = []
    for name, estimator in estimators.items():
        if on_method:
            on_method(name)
        try:
            by_size = bool(report) and estimator.is_quick
            outcomes.append(
                run(name, estimator, study.task, study.split, to_save=False, by_size=by_size).outcome
            )
        except MethodFailedError as error:
            outcomes.append(Outcome(method=name, failure=str(error)))
    return write_report(Comparison(study.data, tuple(outcomes), study.warnings), report)


def _check_model_name(output: Path, files: list[Path]) -> None:
    check_output(output, files)
    # As in `train -o *.csv`, with the model's name forgotten
    if output.suffix.lower() in (CSV, PARQUET) or output.suffix.lower() in _PACKED:
        raise InputError(f"{output}: that is a table's name; give the model another, such as model.floodline")
    if output.is_dir():
        raise InputError(f"{output}: cannot write here: it is a folder")
