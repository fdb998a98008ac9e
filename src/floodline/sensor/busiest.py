"""The hosts that get the most packets, read from the meter's lanes."""

from collections.abc import Sequence

import numpy as np

from floodline.measure.meter import Meter
from floodline.measure.state import HOST
from floodline.sensor.status import BusyTarget
from floodline.traffic.addresses import Network
from floodline.traffic.record import SECOND

_MOST_TARGETS = 10
_SETTLING = SECOND // 4  # until a second's last tick has been booked
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def busiest_targets(meter: Meter, protected: Sequence[Network], now: int) -> tuple[BusyTarget, ...]:
    """In the last whole second, the busiest first."""
    table, second = meter.lanes, meter.own_time(now - _SETTLING) // SECOND
    lanes = np.flatnonzero((table["level"] == HOST) & (table["tick"] > 0))
    packets = meter.history(lanes, second - 1, second)[:, 0]
    _, hosts = np.unique(table["high"][lanes] * _MIXER + table["low"][lanes], return_inverse=True)
    totals = np.bincount(hosts, packets)
    found = []
    for host in np.argsort(-totals)[: min(_MOST_TARGETS, np.count_nonzero(totals))]:
        own = lanes[hosts == host]
        main = int(own[packets[hosts == host].argmax()])
        usual = round(table["usual_pps"][own].sum()) if table["learned_seconds"][own].any() else None
        target, kind = meter.target(main), meter.kind(main).name.lower()
        is_outside = bool(protected) and not any(target.network_address in each for each in protected)
        found.append(BusyTarget(target, round(totals[host]), usual, kind, is_outside))
    return tuple(found)
