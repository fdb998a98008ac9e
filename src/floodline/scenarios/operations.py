"""What running a network adds to its traffic: checks, tests, traces and outages."""

from dataclasses import dataclass, replace

import numpy as np

from floodline.scenarios.activities import Activity, Probes, Requests
from floodline.scenarios.flows import peer_addresses, syn_fields, unreachable
from floodline.scenarios.packets import (
    MTU,
    TIME_EXCEEDED,
    UDP_HEADER,
    expanded,
    fragmented,
    in_time_order,
    join_packets,
    put,
    sent_to,
    swapped,
)
from floodline.scenarios.plan import Pace, Plan, Span
from floodline.scenarios.sessions import handshakes
from floodline.traffic.record import ACK, FIN, ICMP, PSH, RST, SYN, TCP, UDP, Rows
from floodline.traffic.services import ECHO_REPLY, ECHO_REQUEST

_FIRST_TRACE_PORT = 33434
# Seconds after a SYN at which it is sent again: by Linux, by newer Linux and macOS, and by Windows.
_SYN_RETRIES = ((1, 3, 7, 15, 31), (1, 2, 3, 4, 5, 7, 11, 19, 35), (1, 3, 7, 15), (3, 9))
_DATA_RETRIES = (0.2, 0.6, 1.4, 3, 6.2, 12.6, 25.4)


@dataclass(frozen=True, slots=True, kw_only=True)
class HealthChecks(Activity):
    """Connections on a schedule, which end as soon as they are open."""

    def packets(self, plan: Plan, pace: Pace) -> list[Rows]:
        ending = plan.pick("reset", "ack-reset", "close")
        packets_each = {"reset": 2, "ack-reset": 3, "close": 4}[ending]
        period = min(plan.pick(0.1, 0.5, 1, 1, 2, 5), pace.seconds / 2)
        period = max(period, packets_each / pace.pps) if pace.pps * pace.seconds > packets_each else period
        checks = max(1, round(pace.pps * period / packets_each))
        offsets = plan.rng.random(checks) * period * plan.pick(1, 1, 0.02)  # spread out, or all at once
        starts = np.sort((np.arange(0, pace.seconds, period)[:, None] + offsets).ravel())
        flows = self._flows(plan, starts, TCP, outbound=False)
        (syns, answers, acks), opened = handshakes(plan, flows, outbound=False)
        flow, done = np.arange(len(flows)), opened + 5e-5
        if ending != "close":
            reset = flows.towards(flow, done, tcp_flags=RST | ACK)
            return [syns, answers, reset, *[acks] * (ending == "ack-reset")]
        return [
            *(syns, answers, acks),
            flows.towards(flow, done, tcp_flags=FIN | ACK),
            flows.back(flow, done + flows.near, tcp_flags=FIN | ACK),
            flows.towards(flow, done + flows.near + flows.far, tcp_flags=ACK),
        ]


@dataclass(frozen=True, slots=True)
class Interruption:
    """A server stops for a while. Its clients keep coming at their old rate, and try again."""

    clients: Requests
    refuses: bool  # its host is up, and sends resets
    lasting: Span  # as shares of the scene

    def packets(self, plan: Plan, pace: Pace) -> list[Rows]:
        rows = in_time_order(join_packets(self.clients.packets(plan, pace)))
        down = pace.seconds * plan.rng.uniform(0.2, 0.55)
        up = down + pace.seconds * plan.scale(*self.lasting)
        is_inbound = sent_to(rows, plan.target)
        ends = rows["source_low"] * 65_537 + rows["source_port"], rows["destination_low"] * 65_537
        key = np.where(is_inbound, ends[0], ends[1] + rows["destination_port"])
        _, firsts, connection = np.unique(key, return_index=True, return_inverse=True)
        is_lost = (rows["time"] >= down) & (rows["time"][firsts][connection] < up)
        # Of each connection that is lost, only the client's next packet is still sent.
        lost = np.flatnonzero(is_lost & is_inbound)
        tries = rows.take(lost[np.unique(connection[lost], return_index=True)[1]])
        is_syn = tries["tcp_flags"] == SYN
        syns, others = tries.compress(is_syn), tries.compress(~is_syn)
        again = []
        for turn in range(plan.pick(0, 1, 2, 4)):  # by the program, with a new socket
            pause = plan.scale(0.05, 1) if self.refuses else plan.scale(2, 10)
            port = 32768 + (syns["source_port"].astype(np.int64) + 7919 * (turn + 1)) % 28232
            again.append(put(syns.copy(), time=syns["time"] + pause * (turn + 1), source_port=port))
        syns = join_packets([syns, *again])
        if self.refuses:
            tries = join_packets([syns.compress(syns["time"] < up), others])
            asked = tries.compress(tries["tcp_flags"] & RST == 0)
            flags = np.where(asked["tcp_flags"] == SYN, RST | ACK, RST)
            bare = dict.fromkeys(("window", "options_length", "payload_length", "content_length"), 0)
            resets = put(swapped(asked), time=asked["time"] + 5e-5, tcp_flags=flags, ttl=64, **bare)
            return [rows.compress(~is_lost), tries, resets]
        data = others.compress(others["payload_length"] > 0)
        resent = (syns, (0, *plan.pick(*_SYN_RETRIES))), (data, _DATA_RETRIES)
        repeats = join_packets(
            [put(sent.copy(), time=sent["time"] + delay) for sent, delays in resent for delay in delays]
        )
        return [rows.compress(~is_lost), others, repeats.compress(repeats["time"] < up)]


@dataclass(frozen=True, slots=True, kw_only=True)
class Traces(Activity):
    """Probes whose TTLs count up: the last few of each trace reach the target, or all leave from it."""

    def packets(self, plan: Plan, pace: Pace) -> list[Rows]:
        protocol, outbound = plan.pick(UDP, UDP, ICMP, TCP), plan.chance(self.outbound)
        tries, hops = plan.pick(1, 3, 3), plan.count(5, 20) if outbound else plan.count(1, 16)
        starts = pace.arrivals(tries * hops)
        flows = self._flows(plan, starts, protocol, outbound)
        flow, place = expanded(np.full(len(flows), tries * hops))
        times = starts[flow] + place * plan.scale(2e-5, 0.05)
        probes = (flows.back if outbound else flows.towards)(flow, times, ttl=1 + place // tries)
        if protocol == TCP:
            put(probes, tcp_flags=SYN, **syn_fields(flows, flow))
        else:
            size = plan.pick(12, 24, 32, 36, 64)
            put(probes, payload_length=size, icmp_type=ECHO_REQUEST * (protocol == ICMP))
        if protocol == UDP and "port" not in plan.knobs:
            earlier_probes = tries * plan.count(5, 15) * (not outbound)
            probes["destination_port"] = _FIRST_TRACE_PORT + place + earlier_probes
        if protocol != ICMP and plan.chance(0.7):  # a socket for each probe
            probes["source_port"] = plan.rng.integers(32768, 61000, len(flow))
        delay = flows.far[flow] * probes["ttl"] / hops if outbound else flows.near
        answers = put(swapped(probes), time=times + delay, ttl=64)
        if outbound:
            router = (flows.inbound["source_low"][flow] % 16).astype(np.int64) * (place >= 3 * tries) * hops
            high, low = (half[router + place // tries] for half in peer_addresses(plan, 16 * hops))
            # An error's own source is the router, so the packet that it quotes is taken to have gone there.
            put(answers, source_high=high, source_low=low)
            errors = unreachable(plan, answers, probes["payload_length"])
            answers = put(errors, icmp_type=TIME_EXCEEDED, icmp_code=0, ttl=255 - place // tries)
        elif protocol == UDP:
            answers = unreachable(plan, answers, probes["payload_length"])
        elif protocol == ICMP:
            answers["icmp_type"] = ECHO_REPLY
        else:
            put(answers, tcp_flags=RST | ACK, window=0, options_length=0)
        share = plan.rng.uniform(0.6, 1) if outbound else plan.pick(0, 1, 1, plan.scale(0.05, 1))
        return [probes, answers.take(plan.some(len(answers), share))]


@dataclass(frozen=True, slots=True, kw_only=True)
class FastScan(Probes):
    """So many ports in so many seconds, and then no more."""

    probes: Span
    seconds: Span

    def packets(self, plan: Plan, pace: Pace) -> list[Rows]:
        probes, seconds = plan.count(*self.probes), plan.scale(*self.seconds)
        pps = plan.knobs.get("pps", probes / seconds)
        burst = replace(pace, pps=pps, seconds=min(probes / pps, pace.seconds), running=False)
        return Probes.packets(self, plan, burst)


@dataclass(frozen=True, slots=True, kw_only=True)
class ThroughputTest(Activity):
    """Datagrams of one size at a set rate, agreed on over a TCP connection as iperf3 does it."""

    def packets(self, plan: Plan, pace: Pace) -> list[Rows]:
        port, outbound, one = plan.port(*self.ports), plan.chance(self.outbound), np.zeros(1, np.int64)
        control = self._flows(plan, np.zeros(1), TCP, outbound, port, peers=1)
        parts, opened = handshakes(plan, control, outbound=outbound)
        client, server = (control.back, control.towards) if outbound else (control.towards, control.back)
        turn = min(float(control.far[0]) + control.near, pace.seconds / 40)
        begin, end = min(float(opened[0]), pace.seconds / 5) + 6 * turn, pace.seconds - 6 * turn
        messages = [(client, 37), (server, 1), (client, 130), (server, 1), (server, 2)]
        messages += [(client, 1), (server, 1), (client, 290), (server, 290), (client, 1)]
        times = [*(begin + turn * np.arange(-6, -1)), *(end + turn * np.arange(5))]
        for (send, size), time in zip(messages, times, strict=True):
            parts.append(send(one, one + time, tcp_flags=PSH | ACK, payload_length=size))
            parts.append((server if send == client else client)(one, one + time + turn / 2, tcp_flags=ACK))

        streams = np.arange(plan.pick(1, 1, 1, plan.count(2, 16)))
        sockets = put(control.inbound.take(streams * 0), protocol=UDP, window=0, options_length=0)
        client_port = "destination_port" if outbound else "source_port"
        sockets[client_port] = plan.rng.integers(32768, 61000, len(streams))
        for is_client, time in ((True, begin - 2 * turn), (False, begin - turn)):
            greeting = put(sockets.copy(), time=time, payload_length=4)
            parts.append(greeting if is_client != outbound else put(swapped(greeting), ttl=64))
        most = MTU - plan.ip_header - UDP_HEADER
        size = plan.pick(plan.count(16, 200), plan.count(16, most), plan.count(16, most), most - 24, 8192)
        count = max(1, int(pace.pps * (end - begin) / -(-size // most)))
        sent, timer = np.linspace(0, end - begin, count, endpoint=False), plan.pick(1e-6, 1e-3, 1e-3, 0.1)
        sent -= sent % timer * 0.9  # it catches up each time that its timer fires
        data = put(sockets.take(np.arange(count) % len(streams)), time=begin + sent, payload_length=size)
        return [*parts, fragmented(data, plan.ip_header, plan.rng)]
