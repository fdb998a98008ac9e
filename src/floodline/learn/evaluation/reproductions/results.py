"""What `reproduce` reports."""

from dataclasses import dataclass, field
from pathlib import Path

from floodline.learn.evaluation.reproductions.plan import Exhibit, Published
from floodline.learn.evaluation.reproductions.provenance import Provenance
from floodline.learn.results import Data, Outcome

PAPER, OURS = "paper_split", "our_evaluation"


@dataclass(frozen=True, slots=True)
class Score:
    value: float
    interval: tuple[float, float] | None = None  # 95%


@dataclass(frozen=True, slots=True)
class Run:
    """One variant under one evaluation."""

    outcome: Outcome
    scores: dict[str, Score] = field(default_factory=dict)  # the paper's metrics; none if it failed
    fold_errors: tuple[float, ...] = ()


@dataclass(frozen=True, slots=True)
class Finding:
    variant: str
    published: tuple[Published, ...]  # on the data set that the tables are from, or else on each
    runs: dict[str, Run]  # by evaluation


@dataclass(frozen=True, slots=True, kw_only=True)
class Reproduction:
    paper: str  # its letter
    citation: str
    provenance: Provenance
    split: str  # the paper's, in words
    is_one_evaluation: bool  # the paper's split is ours, so one run serves for both
    has_paper_settings: bool
    seed: int
    data: dict[str, Data]  # by evaluation
    metrics: tuple[str, ...]
    exhibits: tuple[Exhibit, ...]
    findings: tuple[Finding, ...]  # in the paper's order, then the floors
    notes: tuple[str, ...]  # on reading the published numbers
    warnings: tuple[str, ...]
    files: tuple[Path, ...]  # that were written, the page first
