"""`floodline.reproduce`: a paper's own experiment, under its split and under ours."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from floodline.arguments import AnyPath, as_paths, as_words
from floodline.errors import InputError
from floodline.learn.data.splits import KFOLD, STRATIFIED
from floodline.learn.evaluation.reproductions import sheets
from floodline.learn.evaluation.reproductions.papers import EXPERIMENTS, paper_named
from floodline.learn.evaluation.reproductions.plan import Experiment
from floodline.learn.evaluation.reproductions.provenance import provenance
from floodline.learn.evaluation.reproductions.results import OURS, PAPER, Finding, Reproduction, Run
from floodline.learn.methods.registry import BASELINES, PAPERS, needing_extras
from floodline.learn.results import Outcome
from floodline.learn.search.budget import Budget
from floodline.output_files import FileKind, check_output, whole_file
from floodline.tabular.write import write_table

with needing_extras():
    from floodline.learn.evaluation.reproductions.measures import measures
    from floodline.learn.evaluation.setup import Options, Study, files_of, name_of, prepare_study
    from floodline.learn.evaluation.training import effort_of, run_entrant
    from floodline.learn.methods.candidates import Candidate, candidates
    from floodline.learn.methods.estimator import Method


def reproduce(
    paper: str,
    tables: AnyPath | Iterable[AnyPath],
    output: AnyPath,
    *,
    only: str | Iterable[str] = (),
    grid: bool = False,
    tell: Callable[[str], None] | None = None,
    **options: Any,
) -> Reproduction:
    """Run a paper's experiment, and write its tables and a page of figures into the folder `output`.

    `paper` is a letter or one of its methods. `only` names the variants to run, and `grid` adds those that
    lost in the paper. `options` are as for `compare`; those that choose a split leave the paper's alone.
    Raises InputError, and writes nothing, for unusable input. A variant that fails is reported as failed.
    """
    letter, paths = paper_named(paper), as_paths(tables)
    experiment, ours = EXPERIMENTS[letter], Options(**options)
    if ours.kinds:
        raise InputError("the papers tell attack from benign, and name no kinds; `compare` can")
    if ours.trials is None and ours.budget is None:
        ours = replace(ours, trials=experiment.trials)
    effort, journals = effort_of(ours, tell)
    variants = experiment.chosen(as_words(only), grid=grid)
    files = _files(
        Path(output), letter, experiment, [file for side in files_of(paths, ours) for file in side]
    )

    theirs = replace(ours, test=(), sequences=False, **experiment.options)
    plans = {
        PAPER: (theirs, [variant.method_in_paper or variant.method for variant in variants]),
        OURS: (ours, [variant.method for variant in variants]),
    }
    fields = {name: candidates(titles, chosen) for name, (chosen, titles) in plans.items()}
    studies = {name: _study(paths, chosen, fields[name]) for name, (chosen, _) in plans.items()}
    is_one = studies[OURS].split.name == STRATIFIED and plans[PAPER] == (
        replace(ours, split=STRATIFIED),
        plans[OURS][1],
    )
    runner = _Runner(experiment, studies, [PAPER] if is_one else [PAPER, OURS])
    floors = candidates(BASELINES, Options(seed=ours.seed))
    # The floors go first, so that the variants can share all the time that is left.
    of_floors = [
        Finding(
            floor.title, (), runner.runs(floor.title, dict.fromkeys(plans, floor), Budget(tell=effort.tell))
        )
        for floor in floors
    ]
    origin, findings = provenance(experiment, studies[PAPER].data), []
    for place, variant in enumerate(variants):
        field = {name: fields[name][place] for name in plans}
        published = tuple(
            published for published in variant.published if origin.data_set in (None, published.data_set)
        )
        runs = runner.runs(variant.name, field, effort.share(len(variants) - place))
        findings.append(Finding(variant.name, published, runs))

    reproduction = Reproduction(
        paper=letter,
        citation=PAPERS[letter],
        provenance=origin,
        split=experiment.split,
        is_one_evaluation=is_one,
        has_paper_settings=ours.paper_settings,
        seed=ours.seed,
        data={name: study.data for name, study in studies.items()},
        metrics=experiment.metrics,
        exhibits=experiment.exhibits,
        findings=(*findings, *of_floors),
        notes=experiment.notes,
        warnings=studies[OURS].warnings,
        files=tuple(files.values()),
    )
    _write(reproduction, files, runner.suspicious)
    journals.remove()
    return reproduction


def _study(paths: list[Path], options: Options, field: Sequence[Candidate]) -> Study:
    study = prepare_study(
        paths, options, [entrant.method for entrant in field if isinstance(entrant.method, Method)]
    )
    if not study.split.parts:
        raise InputError(
            f"{name_of(study.data.files)}: too small for the experiment: {study.split.description}"
        )
    return study


class _Runner:
    """Runs variants, and keeps the rows that they flag where the paper logs those."""

    def __init__(self, experiment: Experiment, studies: dict[str, Study], evaluations: list[str]) -> None:
        self._experiment, self._studies, self._evaluations = experiment, studies, evaluations
        self.suspicious: list[pl.DataFrame] = []

    def runs(self, variant: str, field: dict[str, Candidate], effort: Budget) -> dict[str, Run]:
        runs = {}
        for place, name in enumerate(self._evaluations):
            own = effort.share(len(self._evaluations) - place).about(name.replace("_", " "))
            try:
                runs[name] = self._run(field[name]._replace(title=variant), name, own)
            except InputError as error:
                runs[name] = Run(Outcome(method=variant, failure=str(error)))
        return {name: runs.get(name, runs[PAPER]) for name in self._studies}

    def _run(self, entrant: Candidate, evaluation: str, effort: Budget) -> Run:
        if isinstance(entrant.method, InputError):
            raise entrant.method
        if not effort.seconds_left:
            raise InputError("the budget was used up before its turn")
        study, exhibits = (
            self._studies[evaluation],
            () if entrant.method.is_floor else self._experiment.exhibits,
        )
        result = run_entrant(entrant, study, effort, to_save=False, by_size="sizes" in exhibits)
        split, verdicts, assessment = study.split, result.verdicts, result.outcome.assessment
        assert verdicts is not None
        assert assessment is not None
        if "suspicious" in exhibits and evaluation == PAPER:
            self.suspicious.append(
                sheets.suspicious(entrant.title, study.task.examples, split.test_rows, verdicts)
            )
        is_wrong = (verdicts.labels != 0) != (verdicts.classes != 0)
        by_part = np.split(is_wrong, np.cumsum([len(part.test) for part in split.parts[:-1]], dtype=int))
        errors = tuple(float(scores.mean()) for scores in by_part) if split.name == KFOLD else ()
        scores = measures(assessment, errors)
        return Run(
            result.outcome,
            {name: scores[name] for name in self._experiment.metrics if name in scores},
            errors,
        )


def _files(folder: Path, letter: str, experiment: Experiment, inputs: list[Path]) -> dict[str, Path]:
    """What will be written, the page first. Refuses now what would fail after hours of training."""
    stem, names = (
        f"paper-{letter.lower()}",
        ["scores", *(exhibit for exhibit in experiment.exhibits if exhibit in sheets.SHEETS)],
    )
    files = {"page": folder / f"{stem}.html"} | {name: folder / f"{stem}-{name}.csv" for name in names}
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"{folder}: cannot write here: it is not a folder")
    for path in files.values() if folder.is_dir() else [folder]:
        check_output(path, inputs, FileKind.HTML if path == files["page"] else FileKind.CSV)
    return files


def _write(reproduction: Reproduction, files: dict[str, Path], suspicious: list[pl.DataFrame]) -> None:
    """No file is replaced until all are ready."""
    from floodline.views.learning.reproduction import write_reproduction_page

    folder = files["page"].parent
    is_new = not folder.exists()
    try:
        folder.mkdir(exist_ok=True)
        with ExitStack() as drafts:
            draft = {name: drafts.enter_context(whole_file(path)) for name, path in files.items()}
            write_table([sheets.scores(reproduction)], draft["scores"])
            for name in files.keys() & sheets.SHEETS:
                write_table(
                    suspicious if name == "suspicious" else [sheets.details(reproduction, name)], draft[name]
                )
            write_reproduction_page(reproduction, draft["page"])
    except OSError as error:
        raise InputError(f"{folder}: cannot write here: {error.strerror or error}") from error
    finally:
        if is_new and folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
