"""Flow records from files, played at their own times. Files list flows by their ends, or in no order."""

from collections.abc import Iterator
from typing import IO

import numpy as np

from floodline.traffic.flow_record import FLOW_RECORD
from floodline.traffic.pacing.opening import without_late_answers
from floodline.traffic.pacing.pacer import Pacer
from floodline.traffic.pacing.state import TICK
from floodline.traffic.record import Batch, Rows, copy_of

_CAPACITY = 1 << 21
_RUN, _BLOCK, _BLOCKS_AT_A_TIME = 1 << 18, 512, 64
_END_OF_TIME = np.iinfo(np.int64).max


class Replay:
    """Sorts by start in bounded memory: sorted runs go to `spill`, and come back a block at a time."""

    def __init__(self, spill: IO[bytes]) -> None:
        self._spill = spill
        self._run: list[Rows] = []
        self._in_run = 0
        self._blocks: list[tuple[int, int, int]] = []  # the first start, the place and the size of each

    def add(self, flows: Rows) -> None:
        flows = copy_of(flows)
        flows["arrival"] = np.maximum(flows["arrival"] - flows["age"] - flows["duration"], TICK)
        self._run.append(flows)
        self._in_run += len(flows)
        if self._in_run >= _RUN:
            self._write_run()

    def batches(self, notices: list[str]) -> Iterator[Batch]:
        pacer = Pacer(live=False, capacity=_CAPACITY)
        for number, flows in enumerate(self._in_order()):
            pacer.add(flows if number else without_late_answers(flows))
            yield from pacer.release(int(flows["arrival"][-1]) - TICK)
        yield from pacer.release(_END_OF_TIME)
        notices += pacer.health().troubles.values()

    def _write_run(self) -> None:
        run = _sorted(self._run)
        self._run, self._in_run = [], 0
        for first in range(0, len(run), _BLOCK):
            block = run[first : first + _BLOCK]
            self._blocks.append((int(block["arrival"][0]), self._spill.tell(), block.nbytes))
            self._spill.write(block.tobytes())

    def _in_order(self) -> Iterator[Rows]:
        self._write_run()
        blocks, rest = sorted(self._blocks), np.zeros(0, FLOW_RECORD)
        for first in range(0, len(blocks), _BLOCKS_AT_A_TIME):
            after = first + _BLOCKS_AT_A_TIME
            flows = _sorted([rest, *(self._read(place, size) for _, place, size in blocks[first:after])])
            unread = blocks[after][0] if after < len(blocks) else _END_OF_TIME
            ready = flows["arrival"].searchsorted(unread, "right")
            rest = flows[ready:]
            yield flows[:ready]

    def _read(self, place: int, size: int) -> Rows:
        self._spill.seek(place)
        return np.frombuffer(self._spill.read(size), FLOW_RECORD)


def _sorted(parts: list[Rows]) -> Rows:
    whole = np.dtype((np.void, FLOW_RECORD.itemsize))  # NumPy would copy field by field
    flows = np.concatenate([np.zeros(0, whole), *(part.view(whole) for part in parts)]).view(FLOW_RECORD)
    return flows.take(flows["arrival"].argsort(kind="stable"))
