"""The values that a search may give a setting."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True, slots=True)
class Span:
    """From `low` to `high`; whole numbers if both are."""

    low: float
    high: float
    log: bool = False


Choice: TypeAlias = tuple[str | int | float | bool | None, ...]
Space: TypeAlias = Mapping[str, Span | Choice]
