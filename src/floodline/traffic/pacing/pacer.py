"""The pacer: flow records in, rows out. It opens nothing and reads no clock."""

from collections.abc import Iterator

import numpy as np

from floodline.health import Health
from floodline.traffic.pacing.state import new_tables
from floodline.traffic.pacing.unfolding import ROWS_A_STEP
from floodline.traffic.pacing.wheel import give_out, take_in
from floodline.traffic.record import RECORD, SECOND, Batch, Rows

CAPACITY = 1 << 19

_BATCH_ROWS = 8192
_NO_BYTES = np.frombuffer(b"", np.uint8)
_TROUBLE_LASTS = 60 * SECOND
_NOTABLE_DELAY = 35 * SECOND  # beyond what usual timeouts give
_COUNTS = {"paced": "records", "empty": "empty", "thinned": "thinned", "unpaced": "lost"}


class Pacer:
    """The rows do not depend on how the records were cut into calls, while there is room for all."""

    def __init__(self, *, live: bool = True, capacity: int = CAPACITY) -> None:
        """Unless `live`, each record's `arrival` is the time of its first packet, and it plays from then."""
        self._live, self._capacity = live, capacity
        self._tables = new_tables(capacity, live=live)
        self._rows = np.zeros(_BATCH_ROWS, RECORD)
        self._until = 0

    def add(self, flows: Rows) -> None:
        """Take FLOW_RECORD rows, in order of arrival."""
        if len(flows):
            take_in(self._tables, np.require(flows, requirements=["C", "W"]))

    def release(self, until: int) -> Iterator[Batch]:
        """The rows due before a time, in order to within 5 ms. Each batch overwrites the one before."""
        if self._live and until < self._until - SECOND:
            self._start_again()
        self._until = until
        while count := give_out(self._tables, until, self._rows):
            yield Batch(self._rows[:count], _NO_BYTES)
            if count + ROWS_A_STEP <= _BATCH_ROWS:
                return

    def health(self) -> Health:
        clock = self._tables.clocks[0]
        counts = {f"{name}_records": int(clock[field]) for name, field in _COUNTS.items()}
        crowded_at, troubles = int(clock["crowded_at"]), {}
        if crowded_at and not (self._live and self._until - crowded_at > _TROUBLE_LASTS):
            troubles["crowded"] = (
                f"more flows were under way at once than the {self._capacity:,} that can be followed, "
                "so some stand for the others and rates are estimates"
            )
        if self._live and (delay := int(clock["delays"].max())) > _NOTABLE_DELAY:
            troubles["late"] = (
                f"Some flow records arrive {delay // SECOND} s after their traffic, so floods may be seen "
                "that much later. Shorten the timeouts on every exporter"
            )
        return Health(counts, troubles)

    def _start_again(self) -> None:
        """The clock was set back. What is held would block all else until its time came again."""
        old, self._tables = self._tables.clocks, new_tables(self._capacity, live=True)
        for field in _COUNTS.values():
            self._tables.clocks[field] = old[field]
        self._tables.clocks["lost"] += old["held"]
