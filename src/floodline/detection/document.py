"""An incident as plain data and back: what `--json` prints, the outputs send and the store keeps."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from datetime import datetime
from ipaddress import ip_address, ip_network
from typing import Any

from floodline.detection.results import (
    Effect,
    Event,
    Filter,
    FilterRule,
    Incident,
    Ingress,
    Observation,
    Timeline,
    Vector,
    Victim,
)
from floodline.detection.severity import Floors, Severity
from floodline.rules.rule import Rule
from floodline.rules.words import as_dict
from floodline.traffic import record


def event_document(event: Event) -> dict[str, object]:
    return {"event": event.name, **incident_document(event.incident)}


def incident_document(incident: Incident) -> dict[str, object]:
    return {
        "id": incident.id,
        "target": str(incident.target),
        "start": timestamp(incident.start),
        "detected": timestamp(incident.detected),
        "end": timestamp(incident.end),
        "vectors": [asdict(vector) for vector in incident.vectors],
        "severity": incident.severity.value,
        "peak_pps": incident.peak_pps,
        "peak_bps": incident.peak_bps,
        "packets": incident.packets,
        "victims": [
            {**asdict(victim), "address": str(victim.address), "severity": victim.severity.value}
            for victim in incident.victims
        ],
        "sources": incident.sources,
        "top_sources": [{"address": str(source), "share": share} for source, share in incident.top_sources],
        "confidence": incident.confidence,
        "evidence": list(incident.evidence),
        "delay_seconds": incident.delay_seconds,
        "ingress": [asdict(ingress) for ingress in incident.ingress],
        "direction": "outgoing" if incident.sender else "incoming",
        "sender": str(incident.sender) if incident.sender else None,
        "filter": _filter_document(incident.filter),
    }


def observation_document(observation: Observation) -> dict[str, object]:
    return {
        "id": observation.id,
        "kind": observation.kind,
        "target": str(observation.target),
        "start": timestamp(observation.start),
        "end": timestamp(observation.end),
        "evidence": list(observation.evidence),
    }


def _filter_document(found: Filter) -> dict[str, object]:
    rules = [{**as_dict(rule.rule), "bpf": rule.bpf, **_effect(rule)} for rule in found.rules]
    return {"bpf": found.bpf, "rules": rules, **_effect(found)}


def _effect(effect: Effect) -> dict[str, object]:
    return {
        "attack_share": effect.attack_share,
        "collateral": effect.collateral,
        "connection_collateral": effect.connection_collateral,
    }


def timestamp(time: datetime) -> str:
    return time.isoformat(timespec="microseconds").replace("+00:00", "Z")


def whole_document(incident: Incident) -> dict[str, object]:
    """With the timeline too, so that `incident_from` gives the same incident back."""
    timeline = incident.timeline
    return {
        **incident_document(incident),
        "other_filters": {name: _filter_document(found) for name, found in incident.other_filters.items()},
        "timeline": {
            "start": timestamp(timeline.start),
            "step_seconds": timeline.step_seconds,
            "attack_pps": timeline.attack_pps,
            "other_pps": timeline.other_pps,
        },
    }


def incident_from(document: Mapping[str, Any]) -> Incident:
    document = document if "severity" in document else _with_severity(document)
    timeline = document["timeline"]
    return Incident(
        id=document["id"],
        target=ip_network(document["target"]),
        start=datetime.fromisoformat(document["start"]),
        detected=datetime.fromisoformat(document["detected"]),
        end=datetime.fromisoformat(document["end"]),
        vectors=tuple(Vector(**vector) for vector in document["vectors"]),
        severity=Severity(document["severity"]),
        peak_pps=document["peak_pps"],
        peak_bps=document["peak_bps"],
        packets=document["packets"],
        victims=tuple(
            Victim(
                ip_address(victim["address"]),
                victim["peak_pps"],
                victim["peak_bps"],
                Severity(victim["severity"]),
            )
            for victim in document["victims"]
        ),
        sources=document["sources"],
        confidence=document["confidence"],
        evidence=tuple(document["evidence"]),
        filter=_filter_from(document["filter"]),
        other_filters={name: _filter_from(found) for name, found in document["other_filters"].items()},
        timeline=Timeline(
            datetime.fromisoformat(timeline["start"]),
            timeline["step_seconds"],
            tuple(timeline["attack_pps"]),
            tuple(timeline["other_pps"]),
        ),
        delay_seconds=document.get("delay_seconds", 0),
        ingress=tuple(Ingress(**ingress) for ingress in document["ingress"]),
        sender=ip_address(document["sender"]) if document["sender"] else None,
        top_sources=tuple(
            (ip_address(source["address"]), source["share"]) for source in document.get("top_sources", ())
        ),
    )


def _with_severity(document: Mapping[str, Any]) -> Mapping[str, Any]:
    """An incident from state format 3, whose peak may be an extrapolation from under a second."""
    timeline, target = document["timeline"], ip_network(document["target"])
    packets = round(sum(timeline["attack_pps"]) * timeline["step_seconds"])
    pps = min(document["peak_pps"], packets)
    bps = round(document["peak_bps"] * pps / max(document["peak_pps"], 1))
    is_slow = any(vector["name"] == "slow-connection" for vector in document["vectors"])
    peak = {"peak_pps": pps, "peak_bps": bps}
    peak["severity"] = Floors().severity_of(pps, bps, exhausts_a_service=is_slow)
    victims = [{"address": target.network_address, **peak}] * (target.num_addresses == 1)
    return {**document, "severity": peak["severity"], "packets": packets, "victims": victims}


def _filter_from(document: Mapping[str, Any]) -> Filter:
    rules = (
        FilterRule(**_effect_from(rule), rule=rule_from(rule), bpf=rule["bpf"]) for rule in document["rules"]
    )
    return Filter(**_effect_from(document), rules=tuple(rules), bpf=document["bpf"])


def rule_from(document: Mapping[str, Any]) -> Rule:
    """The reverse of `as_dict`."""
    given = {field.name: document[field.name] for field in fields(Rule) if field.name in document}
    for name, value in given.items():
        if name == "destination":
            given[name] = ip_network(value)
        elif name == "sources":
            given[name] = tuple(map(ip_network, value))
        elif name in ("flags_set", "flags_clear"):
            given[name] = sum(getattr(record, flag) for flag in value)
        elif isinstance(value, list):
            given[name] = tuple(map(tuple, value))
    return Rule(**given)


def _effect_from(document: Mapping[str, Any]) -> dict[str, Any]:
    return {field.name: document[field.name] for field in fields(Effect)}
