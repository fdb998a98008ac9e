"""What `train` and `compare` share: their options, and the way from tables to a task and its split."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from floodline.arguments import AnyPath, as_paths, as_words
from floodline.errors import InputError
from floodline.learn.data import splits
from floodline.learn.data.examples import BENIGN, FLOWS, Examples, Layout
from floodline.learn.data.flow_sequences import gather_sequences
from floodline.learn.data.gathering import BEYOND_LIMIT, LABEL, TIME, gather_flows, gather_windows
from floodline.learn.evaluation.fitting import Task
from floodline.learn.evaluation.thresholds import ThresholdRule
from floodline.learn.methods.baselines import telltale_columns
from floodline.learn.methods.estimator import Method
from floodline.learn.results import Data
from floodline.learn.search.budget import MAX_TRIALS, SEARCHES, TRIAL_ROWS
from floodline.measure.flow_schema import FLOW_FEATURE_VERSION
from floodline.model.manifest import Labelling
from floodline.tables.flow_table import FlowTable, open_flow_table
from floodline.tables.windows import is_window_table, read_windows
from floodline.tabular.files import table_files

MAX_SEED = 2**31 - 1
MAX_FOLDS = 50
MAX_KINDS = 100
MAX_LABELS = 1000


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """The keyword arguments that `train` and `compare` take."""

    seed: int = 0
    kinds: bool = False  # learn to name the kind of attack
    dos_only: bool = False  # leave out attacks that are not denial of service
    split: str | None = None  # one of splits.SPLITS
    folds: int = 5
    test_share: float = 0.2  # for the stratified split
    keep_duplicates: bool = False  # as most papers do; equal rows then straddle the split
    sequences: bool = False  # give sequence methods each flow after those before it to its destination
    test: AnyPath | Iterable[AnyPath] = ()  # tables to score on, and never to train on
    max_fpr: float | None = None  # choose the threshold for this false-positive rate
    best_f1: bool = False  # or for the best F1
    label: str | None = None  # the label column of a table of unknown layout
    benign: str | Sequence[str] = ()  # its values for ordinary traffic
    keep: str | Sequence[str] = ()  # columns to use though they are left out by default
    drop: str | Sequence[str] = ()
    max_rows: int = (
        2_000_000  # distinct flow rows held in memory; beyond that, the largest labels are sampled
    )
    settings: Mapping[str, object] = field(default_factory=dict)  # a method's name may lead a table of them
    paper_settings: bool = False  # the paper's values, where the defaults are faster ones
    search: str | None = None  # one of SEARCHES; None is the method's own
    trials: int | None = None  # None is the method's own number, or as many as the budget allows
    trial_rows: int = TRIAL_ROWS  # that each trial is fitted on
    budget: float | None = None  # seconds for the whole call

    def __post_init__(self) -> None:
        checks = {
            f"the seed must be between 0 and {MAX_SEED}, not {self.seed}": 0 <= self.seed <= MAX_SEED,
            f"the folds must number 2 to {MAX_FOLDS}, not {self.folds}": 2 <= self.folds <= MAX_FOLDS,
            f"there is no split {self.split!r}; the splits are: {', '.join(splits.SPLITS)}": self.split
            in (None, *splits.SPLITS),
            "the split by files needs test tables, and no other split takes them": self.split is None
            or (self.split == splits.FILES) == bool(self.test),
            "a model cannot name an attack that was left out; learn kinds or leave one out": not self.kinds
            or self.split != splits.ATTACK,
            "the false-positive budget is a fraction under 1, such as 0.01": 0 <= (self.max_fpr or 0) < 1,
            "choose the threshold for a false-positive budget or for the best F1, not both": not self.best_f1
            or self.max_fpr is None,
            "the test share must be between 0.05 and 0.9": 0.05 <= self.test_share <= 0.9,
            "sequences of flows overlap, so they can only be split by time": not self.sequences
            or (self.split in (None, splits.TIME) and not self.test),
            "test tables cannot be used while duplicates are kept": not self.keep_duplicates or not self.test,
            "the row limit must be at least 100": self.max_rows >= 100,
            f"there is no search {self.search!r}; the searches are: {', '.join(SEARCHES)}": self.search
            in (None, *SEARCHES),
            f"the trials must number 0 to {MAX_TRIALS:,}, not {self.trials}": 0
            <= (self.trials or 0)
            <= MAX_TRIALS,
            "a trial needs at least 100 rows": self.trial_rows >= 100,
            f"the budget must be above 0 seconds, not {self.budget}": self.budget is None or self.budget > 0,
        }
        if failed := [message for message, holds in checks.items() if not holds]:
            raise InputError(failed[0])

    @property
    def labelling(self) -> Labelling:
        return Labelling(self.label, as_words(self.benign), self.dos_only)


@dataclass(frozen=True, slots=True)
class Study:
    task: Task
    split: splits.Split
    data: Data
    warnings: tuple[str, ...]


def files_of(tables: AnyPath | Iterable[AnyPath], options: Options) -> tuple[list[Path], list[Path]]:
    """The files to train on, and those set aside."""
    return table_files(as_paths(tables)), table_files(test) if (test := as_paths(options.test)) else []


def prepare_study(tables: AnyPath | Iterable[AnyPath], options: Options, methods: Sequence[Method]) -> Study:
    files, test_files = files_of(tables, options)
    rng, name = np.random.default_rng(options.seed), splits.FILES if test_files else splits.STRATIFIED
    if is_window_table(files[0]):
        examples, data = gather_windows(read_windows([*files, *test_files]), rng, test_files)
        if not test_files and all(method.is_quick for method in methods):
            name = splits.KFOLD  # scenes are few, and folds make use of all
    else:
        examples, data = _flows(as_paths(tables), as_paths(options.test), options)
        name = splits.TIME if options.sequences else name
    _check_labels(examples, files, options)
    has_rule = options.best_f1 or options.max_fpr is not None
    task = Task(
        examples=examples,
        names_kinds=options.kinds,
        threshold_rule=ThresholdRule(options.max_fpr) if has_rule else None,
        seed=options.seed,
    )
    split = splits.split(examples, options.split or name, options.folds, rng, options.test_share)
    return Study(task, split, data, tuple(_warnings(examples, data)))


def _flows(paths: list[Path], test_paths: list[Path], options: Options) -> tuple[Examples, Data]:
    def opened(some: list[Path], **expected: Sequence[str]) -> FlowTable:
        words = {name: as_words(getattr(options, name)) for name in ("benign", "keep", "drop")}
        table = open_flow_table(some, label=options.label, **words, **expected)
        if not table.has(LABEL):
            raise InputError(f"{name_of(table.files)}: no label column was found; name it with --label")
        return table

    table = opened(paths)
    features = (*table.numbers, *table.texts)
    test = opened(test_paths, expect=features, expect_texts=table.texts) if test_paths else None
    if test and test.family != table.family:
        raise InputError(
            f"{name_of(test.files)}: its dialect, {test.dialects[0]}, "
            f"measures other things than {table.dialects[0]}"
        )
    columns = tuple(name for name in features if not test or test.has(name))
    if not columns:
        raise InputError(f"{name_of(table.files)}: no column is left to learn from")
    layout = Layout(
        table=FLOWS,
        family=table.family,
        feature_version=FLOW_FEATURE_VERSION,
        columns=columns,
        texts=tuple(place for place, name in enumerate(columns) if name in table.texts),
    )
    if options.sequences:
        return gather_sequences(table, layout, dos_only=options.dos_only, distinct=True)
    timed = options.split == splits.TIME and table.has(TIME)
    return gather_flows(
        table,
        test,
        layout,
        dos_only=options.dos_only,
        timed=timed,
        max_rows=options.max_rows,
        distinct=not options.keep_duplicates,
    )


def _check_labels(examples: Examples, files: Sequence[Path], options: Options) -> None:
    attacks, name = examples.label_names[1:], name_of(files)
    if not len(examples):
        raise InputError(f"{name}: no row has a label; `windows` and `flows` add them with --labels FILE")
    if options.dos_only and not attacks:
        raise InputError(f"{name}: only one class is left: no label names a denial-of-service attack")
    if not attacks or examples.attack.all():
        raise InputError(
            f"{name}: only one class ({', '.join(attacks[:5]) or BENIGN}); "
            "training needs both ordinary rows and attack rows"
        )
    if len(attacks) > (most := MAX_KINDS if options.kinds or options.split == splits.ATTACK else MAX_LABELS):
        raise InputError(
            f"{name}: {len(attacks):,} different labels, and the limit is {most}; is that the label column?"
        )


def _warnings(examples: Examples, data: Data) -> Iterable[str]:
    if telltales := telltale_columns(examples):
        (first, skill), *others = telltales.items()
        more = f" So nearly do {', '.join(name for name, _ in others[:4])}." if others else ""
        yield (
            f"The column {first} alone gives the label away in {skill:.1%} of rows.{more} "
            "That is a leak, or an easy table: a high score says little about other networks."
        )
    if not examples.is_distinct:
        yield "Duplicates were left in, so some test rows are training rows too."
    if BEYOND_LIMIT in data.rows_left_out:
        yield "The largest labels were sampled to fit the row limit, which shifts accuracy and precision."


def name_of(files: Sequence[Path]) -> str:
    first, *others = files
    return f"{first} and {len(others)} more" if others else str(first)
