"""Routers in series that sample different packets of the same traffic.

The one-packet flows of a spoofed flood are hardly ever sampled twice, so claims on flows miss them. But the
few that are, and the longer flows, show which two interfaces lie on one path. Between those, a destination's
traffic is the larger of their counts, not the sum. A flood that enters by two routers shows no such flows.
"""

from floodline.compiled import inlined, subroutine
from floodline.traffic.exports.tables import mixed
from floodline.traffic.record import SECOND, Row, Rows

_PROOF, _MOST_EVIDENCE = 3.0, 8.0  # flows that both reported
# A change of route also shows flows at two routers, but only for a moment.
_LASTING_SECONDS, _BRIEF_TRUST, _LASTING_TRUST = 4, 2 * SECOND, 600 * SECOND
_LEAST_SHARED = 0.25  # of what is left out, so much must go on being confirmed
_EPOCH = 60 * SECOND


@inlined
def _key_of(ports: Rows, one: int, other: int, destination: int) -> int:
    """Where an interface is not named, what holds for one destination says nothing of another."""
    is_named = ports[one]["is_named"] and ports[other]["is_named"]
    return mixed(mixed(min(one, other), max(one, other)), 0 if is_named else destination)


@subroutine
def note_shared_flow(pairs: Rows, ports: Rows, one: int, other: int, destination: int, now: int) -> None:
    """`one` and `other` are ingress numbers."""
    key = _key_of(ports, one, other, destination)
    pair: Row = pairs[key & (len(pairs) - 1)]
    if pair.key != key or now > pair.last + _LASTING_TRUST:
        pair.key, pair.evidence, pair.seconds, pair.is_proven, pair.last = key, 0, 0, 0, 0
    pair.seconds += now // SECOND != pair.last // SECOND
    pair.evidence, pair.last = min(pair.evidence + 1, _MOST_EVIDENCE), now
    pair.is_proven |= pair.evidence >= _PROOF
    ports[one]["shared_at"] = ports[other]["shared_at"] = now


@inlined
def has_partner(ports: Rows, ingress: int, now: int) -> bool:
    return bool(
        ingress and ports[ingress]["shared_at"] and now < ports[ingress]["shared_at"] + _LASTING_TRUST
    )


@inlined
def are_in_series(pairs: Rows, ports: Rows, one: int, other: int, destination: int, now: int) -> bool:
    key = _key_of(ports, one, other, destination)
    pair: Row = pairs[key & (len(pairs) - 1)]
    trust = _LASTING_TRUST if pair.seconds >= _LASTING_SECONDS else _BRIEF_TRUST
    return bool(pair.key == key and pair.is_proven and now <= pair.last + trust)


@subroutine
def weigh(
    pairs: Rows, ports: Rows, leads: Rows, ingress: int, destination: int, seen: int, rate: int, now: int
) -> int:
    """Add a record to its destination's count. Returns the leading ingress, or 0 if it is on another path."""
    lead: Row = leads[destination & (len(leads) - 1)]
    packets, epoch = seen * rate, now // _EPOCH
    if lead.key != destination or epoch > lead.epoch + 1:
        lead.key, lead.ingress, lead.margin, lead.recent, lead.epoch = destination, ingress, 0, 0, epoch
    elif epoch > lead.epoch:  # an old surplus must not hide traffic that has since moved
        lead.margin, lead.recent, lead.epoch = min(lead.margin, lead.recent), 0, epoch
    if lead.ingress != ingress:
        if not are_in_series(pairs, ports, ingress, lead.ingress, destination, now):
            return 0
        if 2 * lead.margin >= packets:
            lead.margin -= packets
            pair: Row = pairs[_key_of(ports, ingress, lead.ingress, destination) & (len(pairs) - 1)]
            pair.evidence -= _LEAST_SHARED * min(seen / lead.rate, 1.0)
            pair.is_proven = pair.evidence > 0
            return int(lead.ingress)
        lead.ingress, lead.margin, lead.recent = ingress, -lead.margin, 0
    lead.margin, lead.recent, lead.rate = lead.margin + packets, lead.recent + packets, rate
    return ingress
