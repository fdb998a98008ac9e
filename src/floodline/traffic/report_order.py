"""Flow records from files, as a router would have reported them: in order, and long flows a minute at a time.

A record that says when it was received is left as the router sent it.
Files list flows by their ends, by their starts or in no order, so they are sorted through a temporary file.
"""

from collections.abc import Iterable, Iterator
from tempfile import TemporaryFile, gettempdir
from typing import IO

import numpy as np
from numpy.typing import NDArray

from floodline.errors import InputError
from floodline.traffic import record
from floodline.traffic.record import SECOND, Rows, joined

_RUN, _BLOCK, _BLOCKS_AT_A_TIME = 1 << 18, 512, 64
_PIECE, _MOST_PIECES = 60 * SECOND, 1440
_FLOWS_CUT_AT_A_TIME, _FEW_LONG_FLOWS = 256, 0.1


def in_order(reports: Iterable[Rows]) -> Iterator[Rows]:
    """All are read first, as the last record may cover the first second. A fault in them is raised last."""
    fault = None
    try:
        with TemporaryFile() as file:
            sorter, log_start = _ExternalSort(file), _LogStart()
            try:
                for flows in reports:
                    log_start.note(flows)
                    for pieces in _cut(flows):
                        sorter.add(pieces)
            except InputError as error:
                fault = error
            yield from map(log_start.delayed, sorter.merged())
    except OSError as error:
        raise InputError(f"cannot sort the flows in {gettempdir()}: {error.strerror}; set TMPDIR") from error
    if fault:
        raise fault


class _LogStart:
    """A log that was rotated begins with its first record, although a few long flows reach back further.

    Played on their own, those would make the time before look quiet, and the log's start a rise.
    """

    def __init__(self) -> None:
        self._first, self._flows, self._long_flows = record.END_OF_TIME, 0, 0

    def note(self, flows: Rows) -> None:
        self._first = int(flows["arrival"].min(initial=self._first))
        self._flows += len(flows)
        self._long_flows += int(np.count_nonzero(_piece_counts(flows) > 1))

    def delayed(self, pieces: Rows) -> Rows:
        """Those from before the first record come with it, as late reports."""
        if self._long_flows < _FEW_LONG_FLOWS * self._flows:
            wait = (self._first - pieces["arrival"]).clip(0)
            pieces["arrival"] += wait
            pieces["age"] += wait
        return pieces


def _piece_counts(flows: Rows) -> NDArray[np.int64]:
    return np.where(flows["age"] == 0, np.minimum(-(-flows["duration"] // _PIECE), flows["packets"]), 1)


def _cut(flows: Rows) -> Iterator[Rows]:
    counts = _piece_counts(flows)
    is_long = counts > 1
    yield flows.compress(~is_long)
    flows, counts = flows.compress(is_long), counts[is_long]
    for first in range(0, len(flows), _FLOWS_CUT_AT_A_TIME):
        part = slice(first, first + _FLOWS_CUT_AT_A_TIME)
        yield _pieces(flows[part], counts[part])


def _pieces(flows: Rows, counts: NDArray[np.int64]) -> Rows:
    """Of a flow that lasted over a day, only the last day."""
    kept = np.minimum(counts, _MOST_PIECES)
    pieces, count = flows.repeat(kept), counts.repeat(kept)
    later = np.arange(len(pieces)) - (kept.cumsum() - kept).repeat(kept)  # the pieces that follow each
    length, spare = np.divmod(pieces["bytes"], pieces["packets"])
    pieces["known"][spare != 0] |= record.GUESSED_LENGTH
    pieces["duration"] //= count
    pieces["arrival"] -= later * pieces["duration"]
    pieces["packets"] = pieces["packets"] // count + (later < pieces["packets"] % count)
    pieces["bytes"] = pieces["packets"] * length
    is_connection = pieces["tcp_flags"] & record.ACK != 0
    pieces["tcp_flags"][is_connection & (later < count - 1)] &= ~np.uint8(record.SYN)
    pieces["tcp_flags"][is_connection & (later > 0)] &= ~np.uint8(record.FIN | record.RST)
    return pieces


class _ExternalSort:
    """Sorts in bounded memory: sorted sorter go to a file, and come back a block at a time."""

    def __init__(self, spill: IO[bytes]) -> None:
        self._spill = spill
        self._run: list[Rows] = []
        self._in_run = 0
        self._blocks: list[tuple[int, int, int]] = []  # the first arrival, the place and the size of each

    def add(self, flows: Rows) -> None:
        self._run.append(flows)
        self._in_run += len(flows)
        if self._in_run >= _RUN:
            self._write_run()

    def merged(self) -> Iterator[Rows]:
        self._write_run()
        blocks, rest = sorted(self._blocks), np.zeros(0, record.FLOW_RECORD)
        for first in range(0, len(blocks), _BLOCKS_AT_A_TIME):
            after = first + _BLOCKS_AT_A_TIME
            flows = _sorted([rest, *(self._read(place, size) for _, place, size in blocks[first:after])])
            unread = blocks[after][0] if after < len(blocks) else record.END_OF_TIME
            ready = flows["arrival"].searchsorted(unread, "right")
            rest = flows[ready:]
            yield flows[:ready]

    def _write_run(self) -> None:
        run = _sorted(self._run)
        self._run, self._in_run = [], 0
        for first in range(0, len(run), _BLOCK):
            block = run[first : first + _BLOCK]
            self._blocks.append((int(block["arrival"][0]), self._spill.tell(), block.nbytes))
            self._spill.write(block.tobytes())

    def _read(self, place: int, size: int) -> Rows:
        self._spill.seek(place)
        return np.frombuffer(self._spill.read(size), record.FLOW_RECORD)


def _sorted(parts: list[Rows]) -> Rows:
    flows = joined([np.zeros(0, record.FLOW_RECORD), *parts])
    return flows.take(flows["arrival"].argsort(kind="stable"))
