"""The pacer's tables. All are made once, and memory is touched only as flows need it.

A flow waits in the intake until the tick of its arrival is over. Then it hangs in a wheel of
time slots, in the slot of its next row.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from floodline.traffic.flow_record import FLOW_RECORD
from floodline.traffic.record import SECOND, Rows

TICK = SECOND // 10
SLOT = TICK // 20
SLOTS = 1 << 16
PEERS = 1 << 17
NOBODY = -1
LONGEST_DELAY = 120 * SECOND

# Exporters keep each of these for a time of its own.
CLOSED_TCP, OPEN_TCP, DATAGRAMS, OTHERS = range(4)
EXPIRIES = 4

IN_INTAKE = -1  # as a plan's `step`

PLAN = np.dtype(
    [
        ("key", "u8"),  # the same for both directions, but for the lowest bit
        ("start", "i8"),
        ("due", "i8"),  # the time of its next row
        # Packets with TCP payload that are left. The flow record's own counts hold the others.
        ("data_packets", "i8"),
        ("data_bytes", "i8"),
        ("next", "i4"),  # in the intake, a slot or the free list
        ("step", "i4"),
        ("steps", "i4"),
        ("weight", "u4"),  # how many flows it stands for
        ("header", "u1"),  # of the packets with payload: IP and TCP
        ("opening", "u1"),  # the flags of the first packet, if they differ from the rest; else 0
        ("usual", "u1"),
        ("closing", "u1"),  # likewise of the last
        ("answers", "?"),  # it is the server's side
        ("unserved", "?"),  # the other side is known to have sent no data
        ("is_paired", "?"),  # the other side was reported too
        ("greets", "?"),  # its first step is one packet, for the other side to answer
    ],
    align=True,
)
CHAIN = np.dtype([("first", "i4"), ("last", "i4")])
PEER = np.dtype([("tag", "u4"), ("place", "i4")])
CLOCK = np.dtype(
    [
        ("is_live", "i8"),
        ("slot", "i8"),  # the latest that was begun
        ("current", "i8"),  # what is left of that slot's chain
        ("latest_arrival", "i8"),
        ("free", "i8"),
        ("used", "i8"),  # places that have ever held a flow
        ("held", "i8"),
        ("playing", "i8"),  # of those held, the ones in the wheel
        ("learned_at", "i8"),
        ("delays", "i8", EXPIRIES),
        ("records", "i8"),
        ("empty", "i8"),
        ("thinned", "i8"),
        ("lost", "i8"),
        ("crowded_at", "i8"),
    ]
)


class Tables(NamedTuple):
    clocks: Rows
    flows: Rows
    plans: Rows
    chains: Rows  # the wheel, then the intake
    peers: Rows  # recent flows, by their key
    lags: NDArray[np.int32]  # of one tick's arrivals: by expiry, how many lag by each number of ticks


def new_tables(capacity: int, *, live: bool) -> Tables:
    clocks = np.zeros(1, CLOCK)
    clocks["is_live"], clocks["current"], clocks["free"] = live, NOBODY, NOBODY
    return Tables(
        clocks,
        np.zeros(capacity, FLOW_RECORD),
        np.zeros(capacity, PLAN),
        np.full(2 * (SLOTS + 1), NOBODY, np.int32).view(CHAIN),
        np.zeros(PEERS, PEER),
        np.zeros((EXPIRIES, LONGEST_DELAY // TICK), np.int32),
    )
