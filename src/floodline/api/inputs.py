"""From the inputs that a user names to batches of traffic."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from floodline.api.arguments import Progress
from floodline.errors import InputError
from floodline.read_ahead import read_ahead
from floodline.traffic.captures import read_captures
from floodline.traffic.record import SAMPLED, Batch, InputSummary

MAX_SAMPLING = 1 << 24


def read_traffic(
    paths: Sequence[Path], summary: InputSummary, *, sampling: int = 1, progress: Progress | None = None
) -> Iterator[Batch]:
    """`sampling` says that the input holds one packet in that many."""
    if not 1 <= sampling <= MAX_SAMPLING:
        raise InputError(f"the sampling rate must be between 1 and {MAX_SAMPLING:,}, not {sampling}")
    for batch in read_ahead(read_captures(paths, summary, progress=progress)):
        if sampling > 1:
            batch.rows["packets"] = sampling
            batch.rows["known"] |= SAMPLED
        yield batch
