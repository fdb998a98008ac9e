"""A training, an evaluation or a comparison as one HTML file that loads nothing from outside."""

from pathlib import Path

from floodline.learn.results import Comparison, LearningResult
from floodline.views.learning import charts, outcomes, wording
from floodline.views.page import write_page


def write_result_report(result: LearningResult, path: Path) -> None:
    write_page(
        "learning/comparison.html" if isinstance(result, Comparison) else "learning/model.html",
        path,
        result=result,
        title=wording.listed([file.name for file in result.data.files], 2),
        headline=wording.result_headline(result),
        charted=any(charts.outcome_charts(outcome) for outcome in outcomes.outcomes_of(result)),
        charts=charts,
        outcomes=outcomes,
        wording=wording,
    )
