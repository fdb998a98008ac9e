"""Which windows could be an unknown attack: a large rise in many flows that bear no fruit.

Being new is no sign of an attack, since a flash crowd or a first backup is new too. Where the input
cannot show whether flows bear fruit, they are taken to.
"""

import math
from collections.abc import Mapping

from floodline.measure.kinds import Kind

FEWEST_PACKETS = 200  # in a second
FEWEST_STALLS = 50  # each holds a connection
LEAST_RISE = 5
_FEWEST_FLOWS = 20
_MOST_FRUIT = 0.25
_MOST_PROBES, _LONGEST_PROBE = 5000, 256
_LONGEST_USUAL_ANSWER = 600
_FEW_SOURCES, _SCATTERED = 100, 0.1


def is_fruitless_surge(kind: Kind, window: Mapping[str, float], usual_pps: float) -> bool:
    """`window` holds the features by name. An unknown one is NaN, which fails every comparison."""
    return (
        window["sampling"] == 1
        and window["packets"] >= (FEWEST_STALLS if kind == Kind.STALL else FEWEST_PACKETS)
        and window["packets"] >= LEAST_RISE * usual_pps
        and window["same_flow"] <= 1 / _FEWEST_FLOWS
        and _bears_no_fruit(kind, window)
        and not _is_scan(window)
    )


def _bears_no_fruit(kind: Kind, window: Mapping[str, float]) -> bool:
    if kind in (Kind.FRAGMENT, Kind.TUNNEL):
        return True
    if kind == Kind.RST_FIN:  # the answers to a sweep of many hosts all go from one port to one port
        return min(window["same_source_port"], window["same_destination_port"]) < 1 / 2
    if kind in (Kind.SYN, Kind.SYN_ACK):
        return window["with_data"] <= _MOST_FRUIT and not window["served"] > _MOST_FRUIT
    if kind == Kind.STALL:  # devices keep one connection each alive in just this way
        return window["to_web_ports"] > 1 / 2 and window["same_source"] >= 1 / _FEW_SOURCES
    if kind in (Kind.STREAM, Kind.ACK_STREAM):  # media and telemetry need no answer
        return window["refused"] > _MOST_FRUIT
    if kind == Kind.ICMP:  # monitors send small probes, and not very many
        return window["packets"] > _MOST_PROBES or window["mean_length"] > _LONGEST_PROBE
    are_short = window["short_flows"] >= 1 - _MOST_FRUIT
    if kind == Kind.ACK and are_short:
        return not window["served"] > _MOST_FRUIT
    if math.isnan(window["answered"]):  # one direction: only what no client or server would send
        is_aimless = kind == Kind.UDP and are_short and window["same_destination_port"] < _SCATTERED
        is_bloated = window["answer_length"] > _LONGEST_USUAL_ANSWER and window["from_session_ports"] < 1 / 2
        return is_aimless or is_bloated
    return kind != Kind.REQUEST and window["answered"] <= _MOST_FRUIT


def _is_scan(window: Mapping[str, float]) -> bool:
    return window["same_source"] > 1 / 4 and (
        window["is_prefix"] == 1 or window["same_destination_port"] < _SCATTERED
    )
