"""The vectors: their names, and the traffic classes that each is made of."""

from floodline.errors import InputError
from floodline.measure.classes import JUDGED_CLASSES, TrafficClass

_UDP = {TrafficClass.UDP, TrafficClass.STREAM}
_EVERY_CLASS = {TrafficClass(traffic_class) for traffic_class in range(JUDGED_CLASSES)}

# The classes that make up a vector, and those that it can stir up on the side.
_CLASSES: dict[str, tuple[set[TrafficClass], set[TrafficClass]]] = {
    "syn-flood": ({TrafficClass.SYN}, {TrafficClass.RST_FIN}),
    "syn-ack-reflection": ({TrafficClass.SYN_ACK}, {TrafficClass.RST_FIN, TrafficClass.ICMP}),
    "ack-flood": ({TrafficClass.ACK, TrafficClass.ACK_STREAM}, {TrafficClass.REQUEST, TrafficClass.STALL}),
    "rst-fin-flood": ({TrafficClass.RST_FIN}, set()),
    "udp-flood": (
        _UDP,
        {TrafficClass.SERVICE, TrafficClass.DNS_QUERY, TrafficClass.FRAGMENT, TrafficClass.ICMP},
    ),
    "icmp-flood": ({TrafficClass.ICMP}, {TrafficClass.FRAGMENT}),
    "fragment-flood": ({TrafficClass.FRAGMENT, TrafficClass.ICMP, *_UDP}, _EVERY_CLASS),
    "amplification": ({TrafficClass.SERVICE, TrafficClass.FRAGMENT}, {TrafficClass.ICMP, *_UDP}),
    "dns-query-flood": ({TrafficClass.DNS_QUERY}, {TrafficClass.SERVICE}),
    "http-flood": (
        {TrafficClass.REQUEST},
        {
            TrafficClass.SYN,
            TrafficClass.ACK,
            TrafficClass.ACK_STREAM,
            TrafficClass.RST_FIN,
            TrafficClass.STALL,
        },
    ),
    "connection-flood": ({TrafficClass.SYN}, {TrafficClass.ACK, TrafficClass.RST_FIN}),
    "slow-connection": ({TrafficClass.STALL}, {TrafficClass.SYN, TrafficClass.REQUEST, TrafficClass.ACK}),
    "unknown": ({TrafficClass.TUNNEL, TrafficClass.OTHER, TrafficClass.STREAM}, _EVERY_CLASS),
}
VECTORS = tuple(_CLASSES)

# These complete a handshake, so their sources are real and their other packets are the attack too.
CONNECTED_VECTORS = ("slow-connection", "http-flood", "connection-flood")


def vector_family(vector: str) -> str:
    return "amplification" if vector.endswith("-amplification") else vector


def check_vector(vector: str, where: str = "") -> None:
    if vector_family(vector) not in VECTORS:
        known = ", ".join(VECTORS).replace("amplification", "<service>-amplification")
        raise InputError(f"{where}{vector!r} is not a vector; use one of {known}")


def main_classes(vector: str) -> set[TrafficClass]:
    return _CLASSES[vector_family(vector)][0]
