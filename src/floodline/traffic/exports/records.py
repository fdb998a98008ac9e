"""The records of one data set, to flow records, packet samples or options."""

import numpy as np

from floodline.compiled import inlined, subroutine
from floodline.traffic.addresses import IPV4_MARK
from floodline.traffic.exports.admission import FLOW_CLAIM, admit
from floodline.traffic.exports.elements import IP_SECTION, ROLES, Role
from floodline.traffic.exports.rates import learn_options, learned_rate, rate_to_use, stated_rate
from floodline.traffic.exports.samples import LINK_RAW, decode_sample, keep_sample
from floodline.traffic.exports.state import Count, Sign, State
from floodline.traffic.exports.tables import notice
from floodline.traffic.exports.templates import VARIABLE, has
from floodline.traffic.exports.times import duration_and_age
from floodline.traffic.links import LINK_ETHERNET
from floodline.traffic.record import (
    ICMP,
    ICMPV6,
    KNOWN_FLAGS,
    KNOWN_PORTS,
    KNOWN_TTL,
    LATER_FRAGMENT,
    TCP,
    UDP,
    UNFRAGMENTED,
    Bytes,
    Row,
    Rows,
)
from floodline.traffic.wire import big16, big64, byte

_EGRESS = 1
_LONG_LENGTH = 255  # in place of a variable length: two more bytes hold it
_FULL_PACKET = 1500
_MOST_PACKETS, _MOST_BYTES = 1 << 38, 1 << 50
_ECHO, _ECHO_REPLY, _ECHO6, _ECHO6_REPLY = 8, 0, 128, 129


@subroutine
def read_records(
    state: State, template: Row, data: Bytes, at: int, end: int, flows: Rows, samples: Rows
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
            notice(state, Count.MALFORMED_RECORD.value, Sign.MALFORMED.value)
            break
        records += 1
        for index in range(template.numbers):
            role = template.roles[index]
            values[role] = _number(
                data, starts[template.run[role]] + template.offset[role], template.size[role]
            )
        if template.is_options:
            learn_options(state, template)
            continue
        rate = stated_rate(state, template) or run.header_rate
        if not rate and exporter.rate_kinds:
            rate = learned_rate(state, values[Role.SAMPLER.value], values[Role.INPUT.value])
        if has_destination and (values[Role.PACKETS.value] or not has(template, Role.FRAME.value)):
            _read_flow(state, template, rate, flows)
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
def _read_frame(state: State, template: Row, data: Bytes, end: int, rate: int, samples: Rows) -> None:
    role, values = Role.FRAME.value, state.values
    at, length = state.run_starts[template.run[role]] + template.offset[role], template.size[role]
    if length == VARIABLE:
        at, length = _variable_field(data, at, end)
    link = LINK_RAW if template.element[role] == IP_SECTION else LINK_ETHERNET
    rows = decode_sample(state, data, at, at + length, values[Role.FRAME_SIZE.value] & 0xFFFF, link, samples)
    keep_sample(state, samples, rows, rate, values[Role.INPUT.value], values[Role.DIRECTION.value] == _EGRESS)


@inlined
def _read_flow(state: State, template: Row, stated: int, flows: Rows) -> None:
    run: Row = state.run[0]
    values = state.values
    packets, size = values[Role.PACKETS.value], values[Role.BYTES.value]
    packets_back, size_back = values[Role.REVERSE_PACKETS.value], values[Role.REVERSE_BYTES.value]
    if not (0 <= packets | packets_back < _MOST_PACKETS and 0 <= size | size_back < _MOST_BYTES):
        notice(state, Count.MALFORMED_RECORD.value, Sign.MALFORMED.value)
        return
    if not packets | size | packets_back | size_back:  # such as a firewall's or a NAT's events
        state.counts[Count.RECORDS_WITHOUT_TRAFFIC.value] += 1
        return
    duration, age = duration_and_age(state, template)
    rate = rate_to_use(state, stated)
    for is_reverse in range(2 if packets_back | size_back else 1):
        flow: Row = flows[run.flows]
        flow.arrival, flow.duration, flow.age = run.time, duration, age
        _read_addresses(state, template, flow)
        _read_transport(state, template, flow)
        interface, is_egress = values[Role.INPUT.value], values[Role.DIRECTION.value] == _EGRESS
        if is_reverse:
            _turn_round(flow, values[Role.REVERSE_FLAGS.value] & 0xFF)
            packets, size, interface, is_egress = packets_back, size_back, values[Role.OUTPUT.value], False
        # Some firewalls count bytes alone. The fewest packets that could carry them raise no false alarm.
        flow.packets, flow.bytes = packets or (size + _FULL_PACKET - 1) // _FULL_PACKET, size
        if not flow.packets:
            continue
        weight = admit(state, flow, interface, is_egress, FLOW_CLAIM)
        if weight:
            flow.sampling = rate * weight
            run.flows += 1
            state.counts[Count.FLOW_RECORDS.value] += 1


@inlined
def _read_addresses(state: State, template: Row, flow: Row) -> None:
    values = state.values
    flow.source_high, flow.source_low = values[Role.SOURCE_HIGH.value], values[Role.SOURCE_LOW.value]
    flow.destination_high = values[Role.DESTINATION_HIGH.value]
    flow.destination_low = values[Role.DESTINATION_LOW.value]
    # A template may have both versions, and leave one at zero.
    source, destination = values[Role.SOURCE_IPV4.value], values[Role.DESTINATION_IPV4.value]
    is_ipv4 = destination != 0 or not has(template, Role.DESTINATION_HIGH.value)
    if is_ipv4:
        flow.destination_high, flow.destination_low = 0, IPV4_MARK << 32 | destination
    if source or (is_ipv4 and not values[Role.SOURCE_HIGH.value]):
        flow.source_high, flow.source_low = 0, IPV4_MARK << 32 | source


@inlined
def _read_transport(state: State, template: Row, flow: Row) -> None:
    values = state.values
    protocol, ttl = values[Role.PROTOCOL.value] & 0xFF, values[Role.TTL.value] & 0xFF
    source_port, destination_port = values[Role.SOURCE_PORT.value], values[Role.DESTINATION_PORT.value]
    has_ports = has(template, Role.SOURCE_PORT.value) and has(template, Role.DESTINATION_PORT.value)
    flow.protocol, flow.ttl, flow.fragment, flow.known = protocol, ttl, UNFRAGMENTED, KNOWN_TTL if ttl else 0
    flow.source_port = flow.destination_port = flow.tcp_flags = flow.icmp_type = flow.icmp_code = 0
    is_ported = protocol in (TCP, UDP)
    # Routers report later fragments, which have no ports, as from port 0 to port 0.
    if values[Role.FRAGMENT_OFFSET.value] & 0x1FFF or (
        is_ported and has_ports and not source_port | destination_port
    ):
        flow.fragment = LATER_FRAGMENT
    elif is_ported:
        if has_ports:
            flow.source_port, flow.destination_port = source_port, destination_port
            flow.known |= KNOWN_PORTS
        flags = values[Role.FLAGS.value] & 0xFF
        if protocol == TCP and flags:  # routers that do not gather flags leave them at zero
            flow.tcp_flags = flags
            flow.known |= KNOWN_FLAGS
    elif protocol in (ICMP, ICMPV6):
        both = values[Role.ICMP.value] or values[Role.ICMP_TYPE.value] << 8 | values[Role.ICMP_CODE.value]
        is_stated = has(template, Role.ICMP.value) or has(template, Role.ICMP_TYPE.value)
        both = both if is_stated else destination_port  # as in NetFlow v5
        flow.icmp_type, flow.icmp_code = both >> 8, both
        flow.known |= KNOWN_PORTS if is_stated or has_ports else 0


@subroutine
def _turn_round(flow: Row, flags: int) -> None:
    flow.source_high, flow.destination_high = flow.destination_high, flow.source_high
    flow.source_low, flow.destination_low = flow.destination_low, flow.source_low
    flow.source_port, flow.destination_port = flow.destination_port, flow.source_port
    flow.ttl, flow.tcp_flags = 0, flags if flow.protocol == TCP else 0
    flow.known = flow.known & KNOWN_PORTS | (KNOWN_FLAGS if flow.tcp_flags else 0)
    if flow.icmp_type == (_ECHO6 if flow.protocol == ICMPV6 else _ECHO):
        flow.icmp_type = _ECHO6_REPLY if flow.protocol == ICMPV6 else _ECHO_REPLY
