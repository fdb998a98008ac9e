"""The records of one data set, to flow records, packet samples or options."""

import numpy as np

from floodline.compiled import inlined, subroutine
from floodline.traffic.exports.elements import IP_SECTION, ROLES, Role
from floodline.traffic.exports.flows import observed_direction, read_flow
from floodline.traffic.exports.rates import learn_options, learned_rate, stated_rate
from floodline.traffic.exports.sflow import decode_sample, keep_sample
from floodline.traffic.exports.state import Count, DecoderState, Fault
from floodline.traffic.exports.tables import count_fault
from floodline.traffic.exports.templates import VARIABLE, has
from floodline.traffic.links import LINK_ETHERNET, LINK_RAW
from floodline.traffic.record import Bytes, Row, Rows
from floodline.traffic.wire import big16, big64, byte

_LONG_LENGTH = 255  # in place of a variable length: two more bytes hold it


@subroutine
def read_records(
    state: DecoderState, template: Row, data: Bytes, at: int, end: int, flows: Rows, samples: Rows
) -> int:
    """Returns how many there were."""
    run: Row = state.run[0]
    exporter: Row = state.exporters[run.exporter]
    values, starts = state.values, state.run_starts
    for role in range(ROLES):
        values[role] = 0
    has_destination = has(template, Role.DESTINATION_IPV4.value) or has(template, Role.DESTINATION_HIGH.value)
    records = 0
    while at + template.shortest <= end:  # what is left is padding
        for index in range(template.variables):
            starts[index] = at
            at, length = _variable_field(data, at + template.runs[index], end)
            at += length
        starts[template.variables] = at
        at += template.runs[template.variables]
        if at > end:
            count_fault(state, Count.MALFORMED_RECORD.value, Fault.MALFORMED.value)
            break
        records += 1
        for index in range(template.numbers):
            role = template.roles[index]
            field_at = starts[template.run[role]] + template.offset[role]
            values[role] = _number(data, field_at, template.size[role])
        if template.is_options:
            learn_options(state, template)
            continue
        rate = stated_rate(state, template) or run.header_rate
        if not rate and exporter.rate_kinds:
            rate = learned_rate(state, values[Role.SAMPLER.value], values[Role.INPUT.value])
        if has_destination and (values[Role.PACKETS.value] or not has(template, Role.FRAME.value)):
            read_flow(state, template, rate, flows)
        elif has(template, Role.FRAME.value):
            _read_frame(state, template, data, end, rate, samples)
        else:
            state.counts[Count.RECORDS_WITHOUT_TRAFFIC.value] += 1
    return records


@inlined
def _variable_field(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Where its contents start, and their length."""
    length = byte(data, at, end)
    return (at + 3, big16(data, at + 1, end)) if length == _LONG_LENGTH else (at + 1, length)


@inlined
def _number(data: Bytes, at: int, size: int) -> int:
    if at + 8 <= len(data):  # one load for any size; what it takes from beyond the field is shifted out
        return int(np.int64(np.uint64(big64(data, at, len(data))) >> np.uint64(64 - 8 * size)))
    value = 0
    for index in range(size):
        value = value << 8 | byte(data, at + index, len(data))
    return value


@subroutine
def _read_frame(state: DecoderState, template: Row, data: Bytes, end: int, rate: int, samples: Rows) -> None:
    role, values = Role.FRAME.value, state.values
    at, length = state.run_starts[template.run[role]] + template.offset[role], template.size[role]
    if length == VARIABLE:
        at, length = _variable_field(data, at, end)
    link = LINK_RAW if template.element[role] == IP_SECTION else LINK_ETHERNET
    rows = decode_sample(state, data, at, at + length, values[Role.FRAME_SIZE.value] & 0xFFFF, link, samples)
    keep_sample(state, samples, rows, rate, values[Role.INPUT.value], observed_direction(state), 0)
