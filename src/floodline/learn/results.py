"""What training reports."""

from dataclasses import dataclass
from pathlib import Path

from floodline.model.manifest import Manifest


@dataclass(frozen=True, slots=True)
class Training:
    model: Path
    manifest: Manifest  # with the threshold and the held-out scores
    rows: int
    scenes: int
    unlabelled_rows: int  # left out as ambiguous
    notes: tuple[str, ...]  # sentences on what limits this model or its scores
