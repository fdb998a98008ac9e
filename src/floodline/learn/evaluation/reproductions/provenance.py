"""Whether the tables are a paper's data set, as far as their dialect and labels tell, and how much of it."""

from dataclasses import dataclass

from floodline.learn.data.examples import BENIGN
from floodline.learn.evaluation.reproductions.plan import DataSet, Experiment
from floodline.learn.results import Data
from floodline.tables.attack_names import is_denial_of_service


@dataclass(frozen=True, slots=True, kw_only=True)
class Provenance:
    data_set: str | None = None  # None if they are none of the paper's
    is_same_release: bool = False
    share: float | None = None  # the rows read, over the rows of the data set
    statement: str


def provenance(experiment: Experiment, data: Data) -> Provenance:
    attacks = set(data.labels) - {BENIGN}
    had = f"{data.rows_read:,} rows in the layout of {' and '.join(data.dialects)}"
    data_set = next((data_set for data_set in experiment.data_sets if _is_of(data_set, data, attacks)), None)
    if data_set is None:
        names = " or ".join(data_set.name for data_set in experiment.data_sets)
        return Provenance(
            statement=f"These tables ({had}) were not recognised as the paper's data, {names}. "
            "The published numbers are from there, and are no yardstick for scores on other data."
        )
    is_same = set(data.dialects) <= set(data_set.dialects)
    what = "the paper's data set" if is_same else "another release of the paper's data set"
    sentences = [f"By their layout and labels, these tables ({had}) are from {what}, {data_set.name}."]
    share = data.rows_read / data_set.rows if data_set.rows else None
    if share:
        whole = "that the paper had" if data_set.is_whole else "in the whole set"
        size = f"a sample, {100 * share:.2g}% of" if share < 0.99 else f"{share:.2f} times"
        sentences.append(f"They are {size} the {data_set.rows:,} rows {whole}.")
        if not data_set.is_whole:
            sentences.append("How many of those the paper used is not known.")
    if data.rows < data.rows_read:
        sentences.append(f"The experiment here used {data.rows:,} rows.")
    if foreign := sorted(attacks - (data_set.attacks or attacks)):
        sentences.append(f"They hold attacks that the paper's rows do not, such as {foreign[0]}.")
    if experiment.is_about_dos and not all(map(is_denial_of_service, attacks)):
        sentences.append("The paper is about denial of service; --dos-only leaves out the other attacks.")
    return Provenance(
        data_set=data_set.name, is_same_release=is_same, share=share, statement=" ".join(sentences)
    )


def _is_of(data_set: DataSet, data: Data, attacks: set[str]) -> bool:
    has_layout = bool(data.dialects) and set(data.dialects) <= {*data_set.dialects, *data_set.other_releases}
    return has_layout and (data_set.attacks is None or bool(attacks & data_set.attacks))
