"""Naming the vectors of an attack from its sampled packets."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from floodline.detection.samples import join_rows, weight_of
from floodline.measure.flow_memory import COMPLETED
from floodline.measure.kinds import Kind
from floodline.measure.samples import NOT_A_NAME
from floodline.traffic.record import LATER_FRAGMENT, UDP, Rows
from floodline.traffic.services import AMPLIFIERS

# These complete a handshake, so their sources are real and their other packets are the attack too.
CONNECTED_VECTORS = ("slow-connection", "http-flood", "connection-flood")

_NAMES = {
    Kind.SYN_ACK: "syn-ack-reflection",
    Kind.ACK: "ack-flood",
    Kind.ACK_STREAM: "ack-flood",
    Kind.RST_FIN: "rst-fin-flood",
    Kind.REQUEST: "http-flood",
    Kind.STALL: "slow-connection",
    Kind.ICMP: "icmp-flood",
}
_SMALLEST_SERVICE = 0.03  # random source ports hit every service now and then


@dataclass(frozen=True, slots=True)
class Part:
    """The packets of one vector. The rows' weights add up to the number of packets."""

    name: str
    kind: Kind  # that most of them have
    rows: Rows

    @property
    def packets(self) -> float:
        return weight_of(self.rows)


def split_into_vectors(rows_by_kind: Mapping[Kind, Rows]) -> list[Part]:
    """Largest first."""
    total = sum(map(weight_of, rows_by_kind.values()))
    pieces = [
        Part(name, kind, rows)
        for kind, all_rows in rows_by_kind.items()
        for name, rows in _name_rows(kind, all_rows, rows_by_kind, total).items()
        if len(rows)
    ]
    by_name: dict[str, list[Part]] = {}
    for piece in sorted(pieces, key=lambda piece: (piece.kind != Kind.STALL, -piece.packets)):
        by_name.setdefault(piece.name, []).append(piece)
    parts = [
        Part(name, same[0].kind, join_rows([each.rows for each in same])) for name, same in by_name.items()
    ]
    return sorted(parts, key=lambda part: -part.packets)


def _name_rows(kind: Kind, rows: Rows, attack: Mapping[Kind, Rows], total: float) -> dict[str, Rows]:
    if kind == Kind.SYN:
        completed = rows["deeds"] & COMPLETED != 0
        if weight_of(rows[completed]) < weight_of(rows) / 2:
            return {"syn-flood": rows[~completed]}  # the others are real clients
        return {
            next(
                (_NAMES[each] for each in (Kind.STALL, Kind.REQUEST) if each in attack), "connection-flood"
            ): rows
        }
    if kind == Kind.REQUEST and Kind.STALL in attack:
        return {"slow-connection": rows}
    if kind in _NAMES:
        return {_NAMES[kind]: rows}
    if kind == Kind.DNS_QUERY:
        is_junk = (rows["name"] == NOT_A_NAME) | (rows["fragment"] != 0)
        if weight_of(rows[is_junk]) < weight_of(rows) / 2:
            return {"dns-query-flood": rows}
    if kind == Kind.SERVICE:
        return _name_services(rows, rows, total)
    if kind == Kind.FRAGMENT:
        answers = attack.get(Kind.SERVICE, rows[:0])
        if answers["fragment"].any():
            return _name_services(rows, answers, total)
        return {"fragment-flood": rows}
    whole, is_udp = rows["fragment"] == 0, (rows["protocol"] == UDP) & (kind != Kind.TUNNEL)
    return {
        "fragment-flood": rows[~whole],
        "udp-flood": rows[whole & is_udp],
        "unknown": rows[whole & ~is_udp],
    }


def _name_services(rows: Rows, answers: Rows, total: float) -> dict[str, Rows]:
    """Later fragments have no port. They go to the service that sends the most first fragments."""
    has_port = answers["fragment"] != LATER_FRAGMENT
    firsts = answers[has_port & (answers["fragment"] != 0)]
    likeliest = firsts if len(firsts) else answers[has_port]
    if not len(likeliest):
        return {"fragment-flood": rows}
    fragmenting_port = np.bincount(likeliest["source_port"], likeliest["weight"]).argmax()
    ports = np.where(rows["fragment"] == LATER_FRAGMENT, fragmenting_port, rows["source_port"])
    services = AMPLIFIERS if weight_of(answers) >= _SMALLEST_SERVICE * total else {}
    names = np.array(
        [f"{services[port]}-amplification" if port in services else "udp-flood" for port in ports.tolist()]
    )
    return {name: rows[names == name] for name in sorted(set(names.tolist()))}
