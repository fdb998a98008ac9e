"""TCP connections, from the handshake through requests and replies to the close."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, exp
from typing import Any

import numpy as np

from floodline.scenarios.contents import HTTP_REQUEST
from floodline.scenarios.flows import Flows, syn_fields
from floodline.scenarios.packets import MTU, Numbers, Times, expanded
from floodline.scenarios.plan import Plan
from floodline.traffic.record import ACK, FIN, PSH, RST, SYN, Rows
from floodline.traffic.services import TCP_HEADER

# Turns before the first request, as bytes from the client and bytes from the server.
TLS = ((517, 3900), (80, 287))
TLS_RESUMED = ((583, 241),)

_FIRST_WINDOW = 10  # segments
_LARGEST_MESSAGE = 2_000_000


@dataclass(frozen=True, slots=True)
class Exchange:
    """What the two ends of a connection say."""

    ask: float  # median bytes of a request
    reply: float  # median bytes of a reply; 0 for none
    ask_spread: float = 0  # of the logarithm
    reply_spread: float = 0
    period: float = 0  # seconds from one request to the next, if the reply is done by then
    jitter: float = 0.5  # of the period's logarithm
    work: float = 0.002  # the server's seconds for a request
    opening: tuple[tuple[int, int], ...] = ()
    endings: tuple[str, ...] = ("client", "server")  # who closes; also "reset" and "held"
    linger: float = 0  # seconds of silence before the close
    ack_every: int = 2  # segments
    outbound: bool = False  # the target is the client

    def turn_cost(self) -> float:
        """About how many packets go towards the target for each request."""
        asked = self.ask * exp(self.ask_spread**2 / 2) / MTU
        replied = self.reply * exp(self.reply_spread**2 / 2) / MTU
        sent, received = (replied, asked) if self.outbound else (asked, replied)
        return ceil(sent) + ceil(received / self.ack_every) or 1

    def cost(self, turns: float) -> float:
        return 3.5 + 2 * len(self.opening) + turns * self.turn_cost()


@dataclass(frozen=True, slots=True)
class _End:
    send: Callable[..., Rows]
    delay: Times  # for each flow: from a packet to this end until its answer
    syn: Callable[[Numbers], dict[str, Any]]


def handshakes(plan: Plan, flows: Flows, *, outbound: bool) -> tuple[list[Rows], Times]:
    """The packets that open each connection, and when it is open."""
    client, server = _ends(flows, outbound)
    flow = np.flatnonzero(flows.start > -1)
    lost = flow[plan.some(len(flow), plan.scale(1e-4, 0.03))]
    retried = flows.start.copy()
    retried[lost] += 1
    tries, times = np.concatenate([flow, lost]), np.concatenate([flows.start[flow], retried[lost]])
    opened = retried + server.delay + client.delay
    return [
        client.send(tries, times, tcp_flags=SYN, **client.syn(tries)),
        server.send(tries, times + server.delay[tries], tcp_flags=SYN | ACK, **server.syn(tries)),
        client.send(flow, opened[flow], tcp_flags=ACK),
    ], opened


def sessions(plan: Plan, flows: Flows, turns: Numbers, exchange: Exchange, seconds: float) -> list[Rows]:
    """Whole connections with `turns` requests each, as far as they fall in the scene's `seconds`."""
    rng, (client, server) = plan.rng, _ends(flows, exchange.outbound)
    parts, opened = handshakes(plan, flows, outbound=exchange.outbound)
    turns = turns + len(exchange.opening)
    flow, turn = expanded(turns)
    ask, reply = (
        np.ceil(np.minimum(median * rng.lognormal(0, spread, len(flow)), _LARGEST_MESSAGE)).astype(np.int64)
        for median, spread in ((exchange.ask, exchange.ask_spread), (exchange.reply, exchange.reply_spread))
    )
    for index, sizes in enumerate(exchange.opening):
        ask[turn == index], reply[turn == index] = sizes

    link = _Link(plan, flows, exchange.ack_every)
    work = exchange.work * rng.lognormal(0, 0.7, len(flow))
    replying = link.duration(flow, ask) + server.delay[flow] + work
    done = replying + link.duration(flow, reply) + client.delay[flow] + 3e-5
    pause = exchange.period * rng.lognormal(-(exchange.jitter**2) / 2, exchange.jitter, len(flow))
    length = np.maximum(done, pause * ((turn >= len(exchange.opening)) & (turn < turns[flow] - 1)))
    elapsed = np.concatenate([[0], np.cumsum(length)])
    first = np.cumsum(turns) - turns
    asked = opened[flow] + 5e-5 + elapsed[:-1] - elapsed[first][flow]

    seen = (asked < seconds) & (asked + done > 0)
    text = b"" if exchange.opening or exchange.ask < len(HTTP_REQUEST) else HTTP_REQUEST
    # A quick reply acknowledges the request by itself.
    bare = (reply == 0) | (work > plan.pick(0, 0.001, 0.04))
    parts += link.transfer(client, server, flow[seen], asked[seen], ask[seen], bare[seen], text)
    seen &= reply > 0
    bare = (np.roll(asked, -1) - asked - done > 0.04) | (turn == turns[flow] - 1) | plan.chance(0.5)
    parts += link.transfer(server, client, flow[seen], (asked + replying)[seen], reply[seen], bare[seen], b"")

    idle = exchange.linger * rng.lognormal(0, exchange.jitter, len(flows))
    closing = opened + 1e-4 + elapsed[first + turns] - elapsed[first] + idle
    ending = rng.choice(exchange.endings, len(flows))
    due = (closing > -1) & (closing < seconds)
    for name, closer, other in (("client", client, server), ("server", server, client)):
        flow = np.flatnonzero(due & (ending == name))
        agreed = closing[flow] + other.delay[flow]
        parts.append(closer.send(flow, closing[flow], tcp_flags=FIN | ACK))
        parts.append(other.send(flow, agreed, tcp_flags=FIN | ACK))
        parts.append(closer.send(flow, agreed + closer.delay[flow], tcp_flags=ACK))
    flow = np.flatnonzero(due & (ending == "reset"))
    flags = plan.pick(RST, RST | ACK)
    return [*parts, client.send(flow, closing[flow], tcp_flags=flags, window=0, options_length=0)]


def _ends(flows: Flows, outbound: bool) -> tuple[_End, _End]:
    """The client and the server."""

    def own_syn(flow: Numbers) -> dict[str, Any]:
        options = np.minimum(syn_fields(flows, flow)["options_length"], flows.own_system["syn_options"])
        return {"window": flows.own_system["syn_window"], "options_length": options}

    peer = _End(flows.towards, flows.far, lambda flow: syn_fields(flows, flow))
    target = _End(flows.back, np.full(len(flows), flows.near), own_syn)
    return (target, peer) if outbound else (peer, target)


class _Link:
    """Messages cut into segments, sent in slow start up to each path's speed."""

    def __init__(self, plan: Plan, flows: Flows, ack_every: int) -> None:
        self._plan, self._ack_every, self._round_trip = plan, ack_every, flows.far + flows.near
        room = plan.pick(MTU, MTU, MTU, 1492, 1420) - plan.ip_header - TCP_HEADER
        self._segment = room - flows.inbound["options_length"].astype(np.int64)
        self._spacing = MTU * 8 / (plan.scale(1e7, 1e9) * plan.rng.lognormal(0, 0.7, len(flows)))

    def duration(self, flow: Numbers, size: Numbers) -> Times:
        return self._sent(flow, np.maximum(size - 1, 0) // self._segment[flow])

    def _sent(self, flow: Numbers, place: Numbers) -> Times:
        rounds = np.floor(np.log2(place / _FIRST_WINDOW + 1))
        return np.asarray(rounds * self._round_trip[flow] + place * self._spacing[flow])

    def transfer(
        self, sender: _End, receiver: _End, flow: Numbers, start: Times, size: Numbers, bare: Any, text: bytes
    ) -> list[Rows]:
        """The segments and their acknowledgements. The last is acknowledged only where `bare` says so."""
        message, place = expanded(np.maximum(-(-size // self._segment[flow]), 1))
        flow = flow[message]
        time, segment = start[message] + self._sent(flow, place), self._segment[flow]
        left = size[message] - place * segment
        last = left <= segment
        data = sender.send(
            flow,
            time,
            tcp_flags=np.where(last & (left > 0), PSH | ACK, ACK),
            payload_length=np.minimum(left, segment),
            content_start=self._plan.store(np.frombuffer(text, np.uint8)),
            content_length=len(text) * (place == 0),
        )
        acked = np.where(last, bare[message] & (left > 0), place % self._ack_every == self._ack_every - 1)
        flow = flow[acked]
        return [data, receiver.send(flow, time[acked] + receiver.delay[flow], tcp_flags=ACK)]
