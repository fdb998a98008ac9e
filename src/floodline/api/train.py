"""`floodline.train`: labelled tables in, a model file out."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from floodline.errors import InputError
from floodline.learn.methods import load_method
from floodline.learn.results import Training
from floodline.tables.windows import read_windows, table_files
from floodline.tables.write import CSV, PARQUET

MAX_SEED = 2**31 - 1


def train(
    tables: str | PathLike[str] | Iterable[str | PathLike[str]],
    output: str | PathLike[str],
    *,
    method: str = "boosted",
    seed: int = 0,
) -> Training:
    """Train a judge on labelled window tables (files or folders), and save it as `output`.

    Scores and threshold come from whole scenes held out; the saved model is then fitted on all rows.
    The same tables and seed give the same file. Raises InputError, and writes nothing, for unusable input.
    """
    files = table_files(map(Path, [tables] if isinstance(tables, str | PathLike) else tables))
    output = Path(output)
    _check_output(output, files)
    if not 0 <= seed <= MAX_SEED:
        raise InputError(f"the seed must be between 0 and {MAX_SEED}, not {seed}")
    try:
        fit = load_method(method)
        from floodline.learn.training import train_on_windows
    except ModuleNotFoundError as error:
        raise InputError(
            f'training needs {error.name}, which is not installed; run: pip install ".[train]"'
        ) from error
    return train_on_windows(read_windows(files), output, method=method, fit=fit, seed=seed)


def _check_output(output: Path, files: list[Path]) -> None:
    """Before the work, not after it."""
    if output.exists() and any(file.exists() and file.samefile(output) for file in files):
        raise InputError(f"{output}: the model would overwrite a table that it is trained on")
    if output.suffix.lower() in (CSV, PARQUET):  # as in `train -o *.csv`, with the model's name forgotten
        raise InputError(f"{output}: that is a table's name; give the model another, such as judge.model")
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"{output}: cannot write here: name a file in a folder that exists")
