"""The meter: takes batches, and stops at each tick in which some lane passed the screen."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from floodline.measure import state
from floodline.measure.features import new_workbench
from floodline.measure.kinds import KINDS, Kind
from floodline.measure.nesting import list_lanes_under
from floodline.measure.sources import Sketch
from floodline.measure.ticking import LONGEST_SILENCE, advance, restore_baselines
from floodline.traffic.addresses import IPV4_MARK, Network, network_of, within
from floodline.traffic.record import RECORD, Batch, Rows

NEVER = 1 << 40  # as a tick
_END_OF_TIME = np.iinfo(np.int64).max - (1 << 60)


class Tick(NamedTuple):
    """A tick that has just closed."""

    number: int
    shift: int  # what was added to the traffic's time to get the meter's
    windows: Rows  # of the lanes that passed the screen
    features: NDArray[np.float32]  # one row for each of them

    @property
    def end(self) -> int:
        return (self.number + 1) * state.TICK


class Meter:
    """Times that it gives are its own: they never go back, and long silences are closed up."""

    def __init__(self, *, protect: Sequence[Network] = (), seed: int = 0) -> None:
        self._clocks = np.zeros(1, state.CLOCK)
        self._clock = self._clocks[0]
        self.seed = self._clock["seed"] = self._clock["random"] = seed
        self._clock["shift"] = 2 * LONGEST_SILENCE  # the input starts like a return from silence
        self._clock["wake_tick"] = NEVER
        self._tables = state.new_lane_tables()
        self._bench = new_workbench()
        self._memory = state.new_flow_tables()
        self.protect(protect)
        self.lanes = self._tables.lanes
        self.roles = self.lanes["role"]

    def protect(self, networks: Sequence[Network], *, outgoing: bool = False) -> None:
        """Count only what goes to these prefixes, if any; with `outgoing`, also what they send unasked."""
        self._clock["judges_outgoing"] = outgoing and bool(networks)
        self._arguments = (
            self._clocks,
            self._tables,
            self._memory,
            self._bench,
            state.prefix_ranges(networks),
        )

    def feed(self, batch: Batch) -> Iterator[Tick]:
        return self._run(batch, until=0)

    def finish(self) -> Iterator[Tick]:
        """Close the last tick, and those that the lanes being followed still need."""
        return self.wait_until(_END_OF_TIME)

    def wait_until(self, time: int) -> Iterator[Tick]:
        """Let the traffic's time pass without rows."""
        return self._run(Batch(np.zeros(0, RECORD), np.frombuffer(b"", np.uint8)), until=time)

    def own_time(self, time: int) -> int:
        return time + int(self._clock["shift"])

    def baselines(self) -> Rows:
        learned = self.lanes[(self.lanes["learned_seconds"] > 0) & (self.lanes["usual_pps"] > 0)]
        return learned[list(state.BASELINE.names or ())].astype(state.BASELINE)

    def restore(self, baselines: Rows, now: int) -> None:
        is_valid = (baselines["level"] < len(state.LEVELS)) & (baselines["kind"] < KINDS)
        restore_baselines(
            self._clocks, self._tables, baselines[is_valid & (baselines["usual_pps"] >= 0)], now
        )

    def wake_at(self, tick: int) -> None:
        """Stop at the first tick from this one on, even if no lane passes the screen."""
        self._clock["wake_tick"] = tick

    def _run(self, batch: Batch, until: int) -> Iterator[Tick]:
        rows, clock, bench = batch.rows, self._clock, self._bench
        while (done := advance(*self._arguments, rows, batch.data, until)) >= 0:
            order = bench.windows["lane"][: clock["screened"]].argsort()  # else it depends on the batches
            yield Tick(
                int(clock["tick"]),
                int(clock["tick_shift"]),
                bench.windows.take(order),
                bench.matrix.take(order, axis=0),
            )
            rows = rows[done:]

    def kind(self, lane: int) -> Kind:
        return Kind(self.lanes[lane]["kind"])

    def target(self, lane: int, level: int | None = None) -> Network:
        """The lane's target, or the prefix around it at a wider level."""
        row = self.lanes[lane]
        high, low = int(row["high"]), int(row["low"])
        version = 4 if (high, low >> 32) == (0, IPV4_MARK) else 6
        return network_of(high, low, state.HOST_BITS[version][row["level"] if level is None else level])

    def lanes_inside(self, network: Network) -> NDArray[np.intp]:
        """The lanes whose whole target lies in the prefix."""
        free_bits = network.max_prefixlen - network.prefixlen
        widest = sum(bits <= free_bits for bits in state.HOST_BITS[network.version])
        lanes = self.lanes[: sum(state.SETS_BY_LEVEL[:widest]) * state.LANE_WAYS]
        return np.flatnonzero(within(lanes["high"], lanes["low"], network) & (lanes["tick"] > 0))

    def recent_rows(self, lane: int, since: int = 0) -> Rows:
        """A copy of the lane's sampled packets from a time on."""
        rows = self._tables.recent[lane, : self.lanes[lane]["rows_taken"]]
        return rows.compress(rows["time"] >= since)

    def earlier_rows(self, lane: int) -> Rows:
        return self._tables.earlier[lane, : self.lanes[lane]["earlier_taken"]]

    def history(self, lanes: NDArray[np.intp], first: int, until: int) -> NDArray[np.float32]:
        """Packets of each lane in each second of a span; zero where the meter no longer knows."""
        return self.volumes(lanes, first, until)[..., state.PACKETS]

    def volumes(self, lanes: NDArray[np.intp], first: int, until: int) -> NDArray[np.float32]:
        """The same with all the history's columns."""
        seconds = np.arange(first, until)
        age = self.lanes["tick"][lanes, None] // state.TICKS_A_SECOND - seconds
        volumes = self._tables.history[lanes[:, None], seconds % state.HISTORY_SECONDS]
        volumes[(age < 0) | (age >= state.HISTORY_SECONDS)] = 0
        return volumes

    def lanes_under(self, *lanes: int) -> NDArray[np.intp]:
        """The narrower lanes whose packets go on to one of these."""
        if not self.lanes["level"][list(lanes)].any():
            return np.zeros(0, np.intp)
        is_given, under = np.zeros(state.LANES, bool), np.empty(state.LANES, np.intp)
        is_given[list(lanes)] = True
        return under[: list_lanes_under(self._clocks, self._tables, is_given, under)]

    def source_sketch(self, lane: int) -> Sketch:
        """Of the sources since the lane was last free."""
        return self._tables.sources[[lane, *self.lanes_under(lane)]].max(axis=0)  # type: ignore[no-any-return]

    def names(self, lane: int) -> NDArray[np.uint8]:
        return self._tables.names[lane]  # type: ignore[no-any-return]

    @property
    def target_packets(self) -> int:
        return int(self._clock["target_packets"])

    @property
    def observed_from(self) -> int:
        return int(self._clock["observed_from"])

    @property
    def now(self) -> int:
        """The end of the latest tick."""
        return (int(self._clock["tick"]) + 1) * state.TICK
