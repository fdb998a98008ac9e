"""The hosts that get the most packets, read from the meter's lanes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from floodline.measure.meter import Meter
from floodline.measure.state import HISTORY_SECONDS, HOST
from floodline.sensor.status import BusyTarget
from floodline.traffic.addresses import Network
from floodline.traffic.record import SECOND

_MOST_TARGETS = 10
_SETTLING = SECOND // 4  # until a second's last tick has been booked
_STEP_SECONDS = 10  # over which flow records are averaged
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def busiest_targets(meter: Meter, protected: Sequence[Network], now: int) -> tuple[BusyTarget, ...]:
    """In the last whole second or, by flow records, lately. The busiest first."""
    table, second = meter.lanes, meter.own_time(now - _SETTLING) // SECOND
    lanes = np.flatnonzero((table["level"] == HOST) & (table["tick"] > 0))
    packets = meter.history(lanes, second - 1, second)[:, 0]
    is_reported = table["is_reported"][lanes]
    delays = np.where(is_reported, np.ceil(table["delay"][lanes]).clip(1, None), 0)
    if is_reported.any():
        lately = _reported_pps(meter, lanes[is_reported], second, int(delays.max()))
        packets[is_reported] = np.maximum(packets[is_reported], lately)
    _, hosts = np.unique(table["high"][lanes] * _MIXER + table["low"][lanes], return_inverse=True)
    totals = np.bincount(hosts, packets)
    found = []
    for host in np.argsort(-totals)[: min(_MOST_TARGETS, np.count_nonzero(totals))]:
        own = lanes[hosts == host]
        main = int(own[packets[hosts == host].argmax()])
        usual = round(table["usual_pps"][own].sum()) if table["learned_seconds"][own].any() else None
        target, kind = meter.target(main), meter.kind(main).name.lower()
        is_outside = bool(protected) and not any(target.network_address in prefix for prefix in protected)
        delay = int(delays[hosts == host].max())
        found.append(BusyTarget(target, max(round(totals[host]), 1), usual, kind, is_outside, delay))
    return tuple(found)


def _reported_pps(meter: Meter, lanes: NDArray[np.intp], second: int, delay: int) -> NDArray[np.float32]:
    """In the busiest step since the latest whole one. Newer steps still lack records, and so read low."""
    steps = min(-(-delay // _STEP_SECONDS) + 1, HISTORY_SECONDS // _STEP_SECONDS)
    history = meter.history(lanes, second - steps * _STEP_SECONDS, second)
    return history.reshape(len(lanes), steps, _STEP_SECONDS).mean(axis=2).max(axis=1)  # type: ignore[no-any-return]
