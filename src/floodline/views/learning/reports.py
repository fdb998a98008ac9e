"""The optional HTML report of `train`, `evaluate` and `compare`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from floodline.arguments import AnyPath
from floodline.errors import InputError
from floodline.learn.results import Comparison, Evaluation, Training
from floodline.output_files import FileKind, check_output

Result = TypeVar("Result", Training, Evaluation, Comparison)


def check_report(report: AnyPath | None, others: Sequence[Path]) -> None:
    if report:
        check_output(Path(report), others, FileKind.HTML)
        if Path(report).resolve() in (other.resolve() for other in others):
            raise InputError(f"{report}: the report needs a file of its own")


def write_report(result: Result, report: AnyPath | None) -> Result:
    if report:
        from floodline.views.learning.report import write_result_report

        write_result_report(result, Path(report))
    return result
