"""A likely run of packets for a flow record, which has only totals and the OR of its TCP flags.

A flow is played in steps: a SYN, the handshake's end with the first data, even shares of the rest,
and a FIN or RST. The first two come at once, however long the flow, or it would look half open.
"""

import numpy as np

from floodline.compiled import inlined
from floodline.traffic.addresses import IPV4_MARK
from floodline.traffic.pacing.state import SLOT, TICK
from floodline.traffic.record import (
    ACK,
    FIN,
    ICMP,
    ICMPV6,
    KNOWN_FLAGS,
    KNOWN_PAYLOAD_LENGTH,
    LATER_FRAGMENT,
    PSH,
    RST,
    SAMPLED,
    SECOND,
    SYN,
    TCP,
    UDP,
    UNFOLDED,
    Row,
    Rows,
)
from floodline.traffic.services import AMPLIFIERS, WEB_PORTS

ROWS_A_STEP = 2

_PORTS = np.arange(1 << 16)
IS_SERVICE_PORT = (_PORTS < 1024) | np.isin(_PORTS, [*AMPLIFIERS, *WEB_PORTS])

_ECHO_REQUEST, _ECHO_REQUEST_V6 = 8, 128
_TCP_HEADER, _DATAGRAM_HEADER = 20, 8
_TIMESTAMPS, _SYN_OPTIONS, _MOST_OPTIONS = 12, 20, 40
_FULL_SEGMENT, _USUAL_REQUEST = 1448, 400
_STEPS, _SAMPLED_STEPS = 4, 16  # at most, for the shortest of flows; longer ones get one more for each tick
_LUMP = 16  # packets in one step of a light flow: too few to pass the screen
_MOST_PACKETS_A_ROW = 0xFFFFFFFF


@inlined
def ip_header(flow: Row) -> int:
    return 20 if flow.source_high == 0 and flow.source_low >> np.uint64(32) == IPV4_MARK else 40


@inlined
def has_data(flow: Row) -> bool:
    """Of TCP. Options alone can make a packet this much longer than its headers."""
    extra = flow.bytes - flow.packets * (ip_header(flow) + _TCP_HEADER)
    pushes = flow.tcp_flags & (PSH | ACK) == PSH | ACK
    return bool(extra > (0 if pushes else flow.packets * _MOST_OPTIONS))


@inlined
def is_answer(flow: Row) -> bool:
    """Whether this is the side that was asked. Ports tell it better than exporters' coarse times."""
    if flow.protocol == ICMP or flow.protocol == ICMPV6:
        return bool(flow.icmp_type != (_ECHO_REQUEST if flow.protocol == ICMP else _ECHO_REQUEST_V6))
    from_service, to_service = IS_SERVICE_PORT[flow.source_port], IS_SERVICE_PORT[flow.destination_port]
    if flow.protocol == TCP:
        flags = flow.tcp_flags & (SYN | ACK | FIN | RST | PSH)
        if flags & (SYN | ACK) == SYN:
            return False
        if flags == RST | ACK or (flags == SYN | ACK and (flow.packets == 1 or from_service)):
            return True
    return bool(from_service if from_service != to_service else flow.source_port < flow.destination_port)


@inlined
def lay_out(flow: Row, plan: Row) -> None:
    """Decide what packets the flow had, and in how many steps to play them."""
    plan.opening = plan.closing = plan.data_packets = plan.data_bytes = 0
    plan.usual, plan.steps = flow.tcp_flags, 1
    packets = flow.packets
    if flow.protocol == TCP:
        _lay_out_segments(flow, plan)
    plan.greets = flow.sampling == 1 and (plan.is_paired or plan.opening != 0)
    if packets > 1:
        ends = (plan.greets or plan.opening != 0) + (plan.closing != 0)
        plan.steps = min(packets, ends + _shares_of(flow, packets))


@inlined
def _shares_of(flow: Row, packets: int) -> int:
    """A heavy flow has a step in every tick, so that its rate is even. A light one has two a second."""
    if flow.sampling > 1:
        return int(flow.duration // TICK + _SAMPLED_STEPS)
    lumps, half_seconds = (packets + _LUMP - 1) // _LUMP, (flow.duration - 1) // (SECOND // 2)
    return int(max(min(lumps, flow.duration // TICK + _STEPS), half_seconds))


@inlined
def _lay_out_segments(flow: Row, plan: Row) -> None:
    carries_data, packets = has_data(flow), flow.packets
    if flow.tcp_flags == 0 and carries_data:  # many routers leave the field at zero
        flow.tcp_flags = plan.usual = ACK
        flow.known |= KNOWN_FLAGS
    flags = flow.tcp_flags
    ending = flags & RST if flags & RST else flags & FIN
    if packets > 1 and flags & (SYN | ACK | FIN | RST) == SYN | RST:
        plan.usual, plan.closing = SYN, RST
    elif packets > 1 and flags & ACK:
        if flags & SYN and (carries_data or ending or not plan.answers):
            plan.opening, plan.usual = SYN | ACK if plan.answers else SYN, ACK
        if ending and (carries_data or flags & SYN):
            plan.usual, plan.closing = ACK, ending | ACK
    middle = packets - (plan.opening != 0) - (plan.closing != 0)
    if carries_data and middle == 0:
        plan.usual, plan.closing, middle = plan.closing, 0, 1
    plan.header = bare = ip_header(flow) + _TCP_HEADER
    if not carries_data:
        return
    extra = flow.bytes - packets * bare
    if extra > packets * _TIMESTAMPS + _SYN_OPTIONS and flags & ACK:
        plan.header = bare + _TIMESTAMPS
    options = min(_SYN_OPTIONS - _TIMESTAMPS, extra - 1) if plan.opening else 0
    payload = flow.bytes - packets * plan.header - options
    if plan.unserved or plan.usual & (ACK | SYN) != ACK:
        carriers = middle  # with nothing to acknowledge, a packet is sent only for its data
    elif plan.answers or payload > middle * _FULL_SEGMENT // 2:
        carriers = (payload + _FULL_SEGMENT - 1) // _FULL_SEGMENT
    else:
        carriers = payload // _USUAL_REQUEST
    plan.data_packets = max(min(carriers, middle, payload), 1)
    plan.data_bytes = payload + plan.data_packets * plan.header
    flow.packets -= plan.data_packets
    flow.bytes -= plan.data_bytes


@inlined
def play_step(flow: Row, plan: Row, rows: Rows, count: int) -> int:
    """Write the rows that are due after the first `count`, and say when the next are. Returns the count."""
    step, steps_left = plan.step, plan.steps - plan.step
    if step == 0 and plan.opening:
        others = (flow.packets - 1) * (ip_header(flow) + _TCP_HEADER)
        length = min(flow.bytes // flow.packets + _SYN_OPTIONS - _TIMESTAMPS, flow.bytes - others)
        if plan.data_packets:
            length = flow.bytes - (flow.packets - 1) * plan.header
        _write(flow, plan, rows[count], 1, length, 0, plan.opening)
        flow.packets, flow.bytes, count = flow.packets - 1, flow.bytes - length, count + 1
    elif steps_left == 1 and plan.closing:
        _write(flow, plan, rows[count], 1, flow.bytes, 0, plan.closing)
        count += 1
    else:
        count = _play_share(flow, plan, rows, count, steps_left - (plan.closing != 0))
    plan.step = step + 1
    if steps_left > 1:
        plan.due = _time_of(flow, plan, step + 1)
    return count


@inlined
def _play_share(flow: Row, plan: Row, rows: Rows, count: int, shares: int) -> int:
    left = flow.packets + plan.data_packets - (plan.closing != 0)
    packets = 1 if plan.greets and plan.step == 0 else left if shares == 1 else left // shares
    with_data = 0
    if plan.data_packets:  # rounded up at first: the request and its answer follow the handshake
        is_first = plan.step == (plan.opening != 0)
        fair = packets * (plan.data_packets / left)
        with_data = min(int(np.ceil(fair) if is_first else fair + 0.5), packets, plan.data_packets)
    bare = packets - with_data
    if bare:
        length = flow.bytes if flow.packets == 1 else flow.bytes // flow.packets
        _write(flow, plan, rows[count], bare, length, _datagram_payload(flow, length), plan.usual)
        flow.packets, flow.bytes, count = flow.packets - bare, flow.bytes - bare * length, count + 1
    if with_data:
        length = plan.data_bytes // plan.data_packets
        flags = plan.usual | (flow.tcp_flags & PSH)
        _write(flow, plan, rows[count], with_data, length, length - plan.header, flags)
        plan.data_packets, plan.data_bytes = (
            plan.data_packets - with_data,
            plan.data_bytes - with_data * length,
        )
        count += 1
    return count


@inlined
def _time_of(flow: Row, plan: Row, step: int) -> int:
    # A few packets lie at both ends of the duration. Rows of many each stand for the time after them.
    is_weighted = flow.packets + plan.data_packets > plan.steps - step
    first = int(plan.greets)
    gaps = max(plan.steps - first - (0 if is_weighted else 1), 1)
    return int(plan.start + first * 2 * SLOT + int(flow.duration * ((step - first) / gaps)))


@inlined
def _datagram_payload(flow: Row, length: int) -> int:
    if flow.protocol == TCP:
        return 0
    has_header = flow.protocol == UDP or flow.protocol == ICMP or flow.protocol == ICMPV6
    header = _DATAGRAM_HEADER if has_header and flow.fragment != LATER_FRAGMENT else 0
    return max(length - ip_header(flow) - header, 0)


@inlined
def _write(flow: Row, plan: Row, row: Row, packets: int, length: int, payload: int, flags: int) -> None:
    """The fields that a flow record lacks stay at zero."""
    row.time = plan.due
    row.source_high, row.source_low = flow.source_high, flow.source_low
    row.destination_high, row.destination_low = flow.destination_high, flow.destination_low
    row.packets = min(float(packets) * flow.sampling * plan.weight, _MOST_PACKETS_A_ROW)
    row.repeats = min(packets - 1, 255) if flow.sampling == 1 else 0
    row.ip_length, row.payload_length = length, payload
    row.source_port, row.destination_port = flow.source_port, flow.destination_port
    row.ingress, row.protocol, row.tcp_flags, row.ttl = flow.ingress, flow.protocol, flags, flow.ttl
    row.fragment, row.icmp_type, row.icmp_code = flow.fragment, flow.icmp_type, flow.icmp_code
    row.known = flow.known | UNFOLDED | KNOWN_PAYLOAD_LENGTH | (SAMPLED if flow.sampling > 1 else 0)
