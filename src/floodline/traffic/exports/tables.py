"""The decoder's hash tables, of fixed size. A full table refuses new keys, and evicts none in use."""

import numpy as np

from floodline.compiled import folded_product, inlined, kernel, subroutine
from floodline.traffic.exports.state import (
    FREED,
    INTERFACE_TABLE,
    LIVE,
    MAX_EXPORTERS,
    RATES,
    SHARES,
    STREAMS,
    TEMPLATES,
    UNUSED,
    Count,
    DecoderState,
    Fault,
)
from floodline.traffic.record import Row, Rows

_PROBES = 64
_ODD = 0x1E3779B97F4A7C15


@inlined
def hash_pair(first: int, second: int) -> int:
    return int(np.int64(folded_product(np.uint64(first), np.uint64(second ^ _ODD))))


@inlined
def probe(keys: Rows, run: Row, scope: int, number: int) -> int:
    """The slot of a key of the current exporter, or else a slot that is not LIVE, or else -1."""
    start = hash_pair(hash_pair(run.low ^ run.seed, run.high ^ run.seed) ^ number, scope ^ run.seed)
    free = -1
    for step in range(_PROBES):
        slot = (start + step) & (len(keys) - 1)
        key: Row = keys[slot]
        if key.state == LIVE:
            if key.number == number and key.low == run.low and key.scope == scope and key.high == run.high:
                return slot
        elif key.state == UNUSED:
            return slot if free < 0 else free
        elif free < 0:
            free = slot
    return free


@inlined
def find(keys: Rows, run: Row, scope: int, number: int) -> int:
    slot = probe(keys, run, scope, number)
    key: Row = keys[slot]
    return slot if slot >= 0 and key.state == LIVE else -1


@subroutine
def _occupy(keys: Rows, slot: int, run: Row, scope: int, number: int) -> None:
    key: Row = keys[slot]
    key.high, key.low, key.scope, key.number = run.high, run.low, scope, number
    key.owner, key.state, key.value, key.used = run.exporter, LIVE, 0, 0


@subroutine
def place(state: DecoderState, keys: Rows, table: int, scope: int, number: int) -> int:
    """The slot of a key, which is added if it is new. -1 if there is no room."""
    run: Row = state.run[0]
    slot = probe(keys, run, scope, number)
    key: Row = keys[slot]
    if slot >= 0 and key.state == LIVE:
        return slot
    exporter: Row = state.exporters[run.exporter]
    if slot < 0 or exporter.taken[table] >= len(keys) // SHARES:
        count_fault(state, Count.OVER_LIMIT.value, Fault.OVER_LIMIT.value)
        return -1
    exporter.taken[table] += 1
    _occupy(keys, slot, run, scope, number)
    return slot


@subroutine
def enter_exporter(state: DecoderState) -> bool:
    """Find the exporter of the current datagram. False if there is no room for it."""
    run: Row = state.run[0]
    run.exporter = slot = probe(state.exporter_keys, run, 0, 0)
    if slot < 0:
        state.counts[Count.OVER_LIMIT.value] += 1
        return False
    key: Row = state.exporter_keys[slot]
    exporter: Row = state.exporters[slot]
    if key.state != LIVE:
        _occupy(state.exporter_keys, slot, run, 0, 0)
        exporter.given_rate = -1
    if exporter.given_rate < 0:
        exporter.given_rate = 0
        for index in range(len(state.given_rates)):
            given: Row = state.given_rates[index]
            if given.high == run.high and given.low == run.low:
                exporter.given_rate = given.rate
                break
            if given.high == run.sender_high and given.low == run.sender_low:
                exporter.given_rate = given.rate
    exporter.sender_high, exporter.sender_low = run.sender_high, run.sender_low
    key.used = max(key.used, run.time)
    return True


@inlined
def enter_stream(state: DecoderState) -> bool:
    run: Row = state.run[0]
    run.stream = slot = place(state, state.stream_keys, STREAMS, run.scope, 0)
    if slot >= 0:
        key: Row = state.stream_keys[slot]
        key.used = max(key.used, run.time)
    return slot >= 0


@inlined
def note_fault(state: DecoderState, fault: int) -> None:
    run: Row = state.run[0]
    exporter: Row = state.exporters[run.exporter]
    exporter.faults[fault] = max(run.time, 1)


@inlined
def count_fault(state: DecoderState, count: int, fault: int) -> None:
    state.counts[count] += 1
    note_fault(state, fault)


@kernel
def place_saved(state: DecoderState, keys: Rows, table: int, scope: int, number: int) -> int:
    if not (enter_exporter(state) and enter_stream(state)):
        return -1
    exporter: Row = state.exporters[state.run[0]["exporter"]]
    exporter.sessions = max(exporter.sessions, 1)
    return place(state, keys, table, scope, number)


def forget_idle(state: DecoderState, before: int) -> None:
    """Free what was last used before then. Ports stay, since incidents refer to their numbers."""
    for keys, contents in (
        (state.exporter_keys, state.exporters),
        (state.stream_keys, state.streams),
        (state.template_keys, state.templates[:-1]),
        (state.rates, state.rates),
    ):
        idle = (keys["state"] == LIVE) & (keys["used"] < before)
        contents[idle] = np.zeros((), contents.dtype)
        keys["state"][idle] = FREED
    keys_by_table = state.stream_keys, state.template_keys, state.rates, state.ports
    for table, keys in zip((STREAMS, TEMPLATES, RATES, INTERFACE_TABLE), keys_by_table, strict=True):
        owners = keys["owner"][keys["state"] == LIVE]
        state.exporters["taken"][:, table] = np.bincount(owners, minlength=MAX_EXPORTERS)
