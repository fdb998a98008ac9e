"""Which windows could be an unknown attack: a large rise in traffic that bears no fruit.

Being new is no sign of an attack, since a flash crowd or a first backup is new too. Where the input
cannot show whether flows bear fruit, they are taken to, unless no client or server would send the like.
"""

import math
from collections.abc import Mapping
from typing import TypeAlias

from floodline.measure.kinds import Kind

Window: TypeAlias = Mapping[str, float]  # features by name; an unknown one is NaN, and fails every comparison

FEWEST_PACKETS = 200  # in a second
FEWEST_STALLS = 50  # each holds a connection
LEAST_RISE = 5
_FEWEST_FLOWS = 20
_MOST_FRUIT = 0.25
_MOST_PINGS, _MOST_MESSAGES, _MOST_PROBES, _MOST_SCANNING = 500, 2000, 5000, 8000  # in a second
_LONGEST_PROBE, _LONGEST_MESSAGE = 256, 600
_FEW_SOURCES, _SCATTERED = 100, 0.1
_NEVER_REPEATED = 1e-4
_NEVER_LONG = (Kind.SYN, Kind.SYN_ACK, Kind.RST_FIN, Kind.ICMP, Kind.FRAGMENT, Kind.TUNNEL)


def is_fruitless_surge(kind: Kind, window: Window, usual_pps: float) -> bool:
    return (
        window["sampling"] == 1
        and window["packets"] >= (FEWEST_STALLS if kind == Kind.STALL else FEWEST_PACKETS)
        and window["packets"] >= LEAST_RISE * usual_pps
        and not _may_be_a_transfer(kind, window)
        and _bears_no_fruit(kind, window)
        and not _is_scan(window)
    )


def _may_be_a_transfer(kind: Kind, window: Window) -> bool:
    """A download or a tunnel has few flows, and its sender stops when it is refused."""
    if window["same_flow"] <= 1 / _FEWEST_FLOWS or kind in _NEVER_LONG:
        return False
    if kind == Kind.SERVICE:
        return not (window["from_session_ports"] < 1 / 2 and window["answer_length"] > _LONGEST_PROBE)
    return not (window["refused"] > _MOST_FRUIT and window["packets"] > _MOST_PROBES)


def _bears_no_fruit(kind: Kind, window: Window) -> bool:
    if kind in (Kind.FRAGMENT, Kind.TUNNEL):
        return True
    if kind == Kind.RST_FIN:  # the answers to a scan go to one port, from one port or from one host
        is_from_one = max(window["same_source_port"], window["same_source"]) >= 1 / 2
        return not (is_from_one and _is_to_one_port(window)) or window["packets"] > _MOST_SCANNING
    if kind in (Kind.SYN, Kind.SYN_ACK):
        return window["with_data"] <= _MOST_FRUIT and not window["served"] > _MOST_FRUIT
    if kind == Kind.STALL:  # devices keep one connection each alive in just this way
        return window["to_web_ports"] > 1 / 2 and window["same_source"] >= 1 / _FEW_SOURCES
    if kind in (Kind.STREAM, Kind.ACK_STREAM):  # media and telemetry need no answer
        return window["refused"] > _MOST_FRUIT or (kind == Kind.STREAM and window["without_payload"] > 1 / 2)
    if kind == Kind.ICMP:
        return _is_more_than_monitoring(window)
    if kind == Kind.DNS_QUERY and _asks_nothing_real(window):
        return True
    if kind == Kind.ACK and window["short_flows"] >= 1 - _MOST_FRUIT:
        return not window["served"] > _MOST_FRUIT
    if math.isnan(window["answered"]):
        return _is_senseless(kind, window)
    if kind == Kind.UDP and _may_be_telemetry(window):
        return False
    return kind != Kind.REQUEST and window["answered"] <= _MOST_FRUIT


def _is_to_one_port(window: Window) -> bool:
    return window["same_destination_port"] >= 1 / 2


def _may_be_telemetry(window: Window) -> bool:
    """Scripts send each message from a new socket, and expect no answer."""
    is_light = window["packets"] <= _MOST_MESSAGES and window["mean_length"] <= _LONGEST_MESSAGE
    is_taken = _is_to_one_port(window) and window["refused"] <= _MOST_FRUIT
    return is_light and is_taken and window["same_source"] >= 1 / _FEW_SOURCES


def _is_more_than_monitoring(window: Window) -> bool:
    """In one direction, answers to the target's own probes are here too, a few from each of many hosts."""
    may_be_answers = math.isnan(window["answered"]) and window["same_source"] < 1 / _FEW_SOURCES
    most = _MOST_PROBES if may_be_answers else _MOST_PINGS
    return window["packets"] > most or window["mean_length"] > _LONGEST_PROBE


def _asks_nothing_real(window: Window) -> bool:
    """Whatever the answers: real clients ask for some of the same names."""
    is_made_up = window["same_zone"] > 1 / 2 and window["same_name"] < _NEVER_REPEATED
    return is_made_up and window["packets"] > _MOST_PINGS


def _is_senseless(kind: Kind, window: Window) -> bool:
    """What one direction alone can show."""
    are_short = window["short_flows"] >= 1 - _MOST_FRUIT
    if kind == Kind.SERVICE:
        is_bloated = window["answer_length"] > _LONGEST_MESSAGE and window["from_session_ports"] < 1 / 2
        is_one_answer = window["same_name"] > 1 / 2 and window["answer_length"] > _LONGEST_PROBE
        # Clients ask from many ports, peers of one protocol from its own, and a poller not this fast.
        is_aimed = _is_to_one_port(window) and window["same_ports"] < 1 / 2
        return is_bloated or is_one_answer or (is_aimed and window["packets"] > _MOST_PROBES)
    if kind == Kind.DNS_QUERY:
        return window["mean_length"] > _LONGEST_PROBE and are_short
    if kind == Kind.UDP and are_short:  # a lone datagram is a question, to a service, and short
        is_aimless = window["same_destination_port"] < _SCATTERED
        return is_aimless or window["without_payload"] > 1 / 2 or window["mean_length"] > _LONGEST_MESSAGE
    return False


def _is_scan(window: Window) -> bool:
    return (
        window["same_source"] > 1 / 4
        and (window["is_prefix"] == 1 or window["same_destination_port"] < _SCATTERED)
        and window["same_destination"] * window["packets"] <= _MOST_SCANNING
        and not window["answer_length"] > _LONGEST_PROBE
        and not window["mean_length"] > _LONGEST_PROBE
    )
