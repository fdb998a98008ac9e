"""Turns an incident's filter into proposed entries under its policy, regardless of what is installed."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean, median_low

from floodline.backends.backend import Backend
from floodline.config.mitigation import PolicySettings
from floodline.detection.results import FilterRule, Floors, Incident
from floodline.enforcer.guards import Guards
from floodline.rules.overlap import ranges_overlap
from floodline.rules.rule import Remedy, Rule
from floodline.store.entries import Entry, State
from floodline.traffic.record import SYN, TCP, UDP
from floodline.traffic.services import DNS_PORT

_FLOORS = Floors()
_HEADROOM = 2  # times the ordinary traffic that a rule matches
_LEAST_BUSY_PPS, _LEAST_BUSY_SHARE = 10, 0.01
_RECENT_SECONDS = 5
_LEAST_LEAD_IN_SECONDS = 2
_DNS = ((DNS_PORT, DNS_PORT),)
_SLOW_VECTORS = ("slow-connection",)  # they fill a server at a few packets a second


def filters_for(
    incident: Incident, name: str, backend: Backend, guards: Guards, *, may_proxy: bool
) -> Iterator[Entry]:
    for found in incident.filter_in(backend.language).rules:
        is_blind = _may_hit_unseen_clients(incident, found.rule)
        # What was not measured may be all of the ordinary traffic.
        hit = 1 if is_blind or found.collateral is None else found.collateral
        # The newest step can hold flood that is not judged yet, and must not be averaged in.
        ordinary_pps = hit * median_low(incident.timeline.other_pps or [0])
        pieces = guards.pieces(found.rule.destination)
        for piece in pieces:
            policy = guards.settings.policy_for(piece)
            if not acts_on(incident, policy):
                continue
            share = found.attack_share / len(pieces)
            entry = replace(
                new_entry(incident, name, Remedy.FILTER, replace(found.rule, destination=piece), guards),
                attack_share=share,
                collateral=found.collateral,
                connection_collateral=found.connection_collateral,
                busy_pps=max(
                    _HEADROOM * ordinary_pps, _LEAST_BUSY_SHARE * share * incident.peak_pps, _LEAST_BUSY_PPS
                ),
            )
            if may_proxy and Remedy.SYN_PROXY in backend.remedies and _needs_proxy(incident, found, policy):
                rule = Rule(destination=piece, protocol=TCP, destination_ports=found.rule.destination_ports)
                why = "no filter tells these SYNs from clients'"
                yield replace(entry, remedy=Remedy.SYN_PROXY, rule=rule, why=why)
            elif is_blind:
                limit = max(round(_HEADROOM * ordinary_pps), entry.rule.limit_pps or 0, policy.limit_pps)
                yield replace(
                    entry,
                    rule=replace(entry.rule, limit_pps=limit),
                    collateral=None,
                    connection_collateral=None,
                    state=State.WAITING,
                    why=f"{entry.why}; the sensor started during the attack, so this may cut clients off",
                )
            else:
                yield _fitted_to_policy(policy, entry, found, ordinary_pps)


def acts_on(incident: Incident, policy: PolicySettings) -> bool:
    return _is_large_enough(incident, policy) and not incident.sender and policy.allows("limit")


def _is_large_enough(incident: Incident, policy: PolicySettings) -> bool:
    if not policy.has_own_floor:
        return incident.severity.reaches(policy.least_severity)
    least_pps = _FLOORS.major_pps if policy.least_pps is None else policy.least_pps
    least_bps = _FLOORS.major_bps if policy.least_bps is None else policy.least_bps
    is_quiet_by_nature = any(vector.name in _SLOW_VECTORS for vector in incident.vectors)
    return incident.peak_pps >= least_pps or incident.peak_bps >= least_bps or is_quiet_by_nature


def size_of(incident: Incident) -> float:
    """Packets a second, or the equivalent of its bit rate. A peak never falls, so the ranking is stable."""
    return max(incident.peak_pps, incident.peak_bps * _FLOORS.major_pps / _FLOORS.major_bps)


def new_entry(incident: Incident, backend: str, remedy: Remedy, rule: Rule, guards: Guards) -> Entry:
    """An entry that has no lease yet."""
    waits = guards.settings.needs_approval(rule.destination, is_blackhole=remedy == Remedy.BLACKHOLE)
    return Entry(
        incident=incident.id,
        backend=backend,
        remedy=remedy,
        rule=rule,
        mean_length=round(incident.peak_bps / 8 / max(incident.peak_pps, 1)),
        state=State.WAITING if waits else State.PENDING,
        why=", ".join(vector.name for vector in incident.vectors),
        expires=0,
    )


def attack_pps(incident: Incident) -> float:
    """The attack's mean rate in the last seconds in which it was seen."""
    timeline = incident.timeline
    last = int((incident.end - timeline.start).total_seconds() // timeline.step_seconds)
    steps = [pps for pps in timeline.attack_pps[: last + 1][-_RECENT_SECONDS:] if pps]
    return fmean(steps or [max(incident.peak_pps, 1)])


def _may_hit_unseen_clients(incident: Incident, rule: Rule) -> bool:
    """A sensor that starts during an attack takes the clients of the flooded service for a part of it."""
    lead_in = (incident.start - incident.timeline.start).total_seconds()
    # The filter search limits what clients send. Of UDP, only a reflection is sure to be something else.
    is_for_a_service = rule.limit_pps is not None or (
        rule.protocol == UDP and rule.fragment in (None, "none") and ranges_overlap(rule.source_ports, _DNS)
    )
    return lead_in < _LEAST_LEAD_IN_SECONDS and is_for_a_service and not rule.sources


def _exceeds_collateral(found: FilterRule, policy: PolicySettings) -> bool:
    return max(found.collateral or 0, found.connection_collateral or 0) > policy.most_collateral


def _needs_proxy(incident: Incident, found: FilterRule, policy: PolicySettings) -> bool:
    is_syn_flood = found.rule.flags_set == SYN and any(
        vector.name == "syn-flood" for vector in incident.vectors
    )
    return is_syn_flood and (found.rule.limit_pps is not None or _exceeds_collateral(found, policy))


def _fitted_to_policy(policy: PolicySettings, entry: Entry, found: FilterRule, ordinary_pps: float) -> Entry:
    is_costly = found.collateral is None or _exceeds_collateral(found, policy)
    if is_costly:
        cause = "unknown" if found.collateral is None else "over the limit"
        entry = replace(entry, why=f"{entry.why}; its collateral is {cause}")
        if policy.if_costly == "wait":
            entry = replace(entry, state=State.WAITING)
    if entry.rule.limit_pps or not policy.allows("drop") or (is_costly and policy.if_costly == "limit"):
        limit = max(entry.rule.limit_pps or round(_HEADROOM * ordinary_pps), policy.limit_pps)
        entry = replace(entry, rule=replace(entry.rule, limit_pps=limit))
    return entry
