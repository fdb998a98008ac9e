"""Which rules to add, renew and retire. It opens nothing, reads no clock and remembers nothing."""

import math
from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from floodline.config.mitigation import MitigationSettings
from floodline.detection.results import Incident, delay_of, quiet_seconds
from floodline.enforcer.backends.backend import Backend
from floodline.enforcer.equivalence import acts_alike, are_kin, does_the_job_of, forbids, replaces
from floodline.enforcer.guards import Guards
from floodline.enforcer.proposals import acts_on, attack_pps, draft, filters_for, size_of
from floodline.rules.rule import ROUTES, Remedy, Rule
from floodline.store.entries import IN_EFFECT, STANDING, Change, Entry, State, ending
from floodline.traffic.addresses import overlaps

_LULL_SECONDS = 12  # after a longer one the attack has come back; the sensor reports at least every 5
_CLOCK_SLACK = 5
_LONGEST_PATIENCE = 60  # before a rule gets one more variant, or a refused one is tried again
_NEARLY_ALL = 0.99
PEAK_SECONDS = 15
DISPLACING = 2  # a rule takes the place of another only if its flood is over so many times as large


@dataclass(frozen=True, slots=True)
class Counter:
    """How fast a rule matches packets."""

    at: float
    pps: float
    recent_peak_pps: float  # the sensor's figures lag, so they are compared with this
    # Times and rates that nothing later has reached, the oldest first. Flow records lag by minutes.
    earlier_peaks: Sequence[tuple[float, float]] = ()

    def peak_pps_around(self, incident: Incident) -> float:
        """While the traffic passed that the incident last tells of, and since."""
        since = incident.end.timestamp() - PEAK_SECONDS
        earlier = (pps for at, pps in self.earlier_peaks if at >= since and delay_of(incident))
        return max(next(earlier, 0), self.recent_peak_pps)


@dataclass(frozen=True, slots=True, kw_only=True)
class Situation:
    now: float
    incidents: Sequence[Incident]  # the open ones
    entries: Sequence[Entry]  # the live and the recent ones
    counters: Mapping[int, Counter] = field(default_factory=dict)
    is_paused: bool = False
    cleared_at: float = 0  # incidents that began earlier are left alone


@dataclass(frozen=True, slots=True)
class Plan:
    new: list[Entry]
    changes: list[Change]
    unserved: int = 0  # floods for which there is no room even among the rules that wait


def weights(situation: Situation, entries: Iterable[Entry]) -> dict[int, float]:
    """How much flood each one stops, by number. One that was added by hand outweighs all."""
    sizes = {incident.id: size_of(incident) for incident in situation.incidents}
    found = {}
    for entry in entries:
        counter = situation.counters.get(entry.number)
        weight = sizes.get(entry.incident or "", 0) * (entry.attack_share or 1)
        # The counter speaks for a flood that the sensor has lost sight of.
        found[entry.number] = (
            (weight or (counter.recent_peak_pps if counter else 0)) if entry.incident else math.inf
        )
    return found


class _Queue:
    """The standing rules of each back end. As many may wait as may be installed, and much smaller ones
    never keep a rule out."""

    def __init__(self, situation: Situation, standing: Sequence[Entry], most_rules: int) -> None:
        self._places, self._weights = 2 * most_rules, defaultdict[str, list[float]](list)
        known = weights(situation, standing)
        for entry in standing:
            insort(self._weights[entry.backend], known[entry.number])

    def has_room(self, backend: str, weight: float) -> bool:
        queued = self._weights[backend]
        return len(queued) - bisect_right(queued, weight / DISPLACING) < self._places

    def admit(self, backend: str, weight: float) -> bool:
        if has_room := self.has_room(backend, weight):
            insort(self._weights[backend], weight)
        return has_room


def plan(situation: Situation, backends: Mapping[str, Backend], guards: Guards) -> Plan:
    now, settings = situation.now, guards.settings
    standing = [entry for entry in situation.entries if entry.state in STANDING and entry.expires > now]
    queue, served = _Queue(situation, standing, settings.most_rules), {entry.incident for entry in standing}
    filtering = [name for name, backend in backends.items() if Remedy.FILTER in backend.remedies] or list(
        backends
    )
    new: list[Entry] = []
    reported: dict[int, float] = {}
    retired: dict[int, Change] = {}
    unserved = 0
    for incident in sorted(situation.incidents, key=size_of, reverse=True):
        quiet, size = quiet_seconds(incident, now), size_of(incident)
        if incident.end.timestamp() >= now + _CLOCK_SLACK or quiet >= settings.hold_seconds / 2:
            continue
        if incident.id not in served:  # there can be thousands, so these are passed over cheaply
            if not any(
                acts_on(incident, settings.policy_for(piece)) for piece in guards.pieces(incident.target)
            ):
                continue
            if not any(queue.has_room(name, size) for name in filtering):
                unserved += 1
                continue
        case = _Case(incident, situation, backends, guards)
        for proposal in case.proposals():
            serving = case.serving(proposal)
            reported |= {entry.number: now - quiet for entry in serving}
            weight = size * (proposal.attack_share or 1)
            if not serving and case.may_add(proposal) and queue.admit(proposal.backend, weight):
                new.append(case.leased(proposal))
        retired |= {change.entry.number: change for change in case.superseded(reported)}
    renewals = (
        _renewal(entry, reported.get(entry.number, 0), situation, settings)
        for entry in standing
        if entry.incident and entry.number not in retired
    )
    return Plan(new, [*retired.values(), *filter(None, renewals)], unserved)


def _hold(returns: int, settings: MitigationSettings) -> int:
    return min(settings.hold_seconds << min(max(returns, 0), 20), settings.longest_hold_seconds)


def _renewal(
    entry: Entry, reported: float, situation: Situation, settings: MitigationSettings
) -> Change | None:
    now, reported = situation.now, max(reported, entry.reported)
    counter = situation.counters.get(entry.number)
    # Ordinary traffic can grow, so a counter alone does not keep a rule for ever.
    is_busy = counter and counter.pps > entry.busy_pps and now - reported < settings.longest_hold_seconds
    active = max(counter.at, reported) if counter and is_busy else reported
    if active < entry.active + 1:
        return None
    returns = entry.returns + (active - entry.active > _LULL_SECONDS)
    fields: dict[str, object] = {"reported": reported, "active": active, "returns": returns}
    hold = _hold(returns, settings)
    if active + hold - entry.expires > hold / 5:  # each renewal is work for the back end
        fields["expires"] = active + hold
    return Change(entry, fields)


class _Case:
    """One fresh incident, and the entries that bear on it."""

    def __init__(
        self, incident: Incident, situation: Situation, backends: Mapping[str, Backend], guards: Guards
    ) -> None:
        self._incident, self._situation, self._backends, self._guards = incident, situation, backends, guards
        self._now, self._settings = situation.now, guards.settings
        self._nearby = [
            entry for entry in situation.entries if overlaps(entry.rule.destination, incident.target)
        ]
        self._own = [nearby for nearby in self._nearby if nearby.incident == incident.id]
        self._standing = [own for own in self._own if own.state in STANDING and own.expires > self._now]
        self._vetoes = [
            nearby
            for nearby in self._nearby
            if nearby.withdrawn_by
            and nearby.incident
            and (nearby.incident == incident.id or nearby.changed > incident.start.timestamp())
        ]
        self._added: list[Entry] = []

    def proposals(self) -> Iterator[Entry]:
        for name, backend in self._backends.items():
            if Remedy.FILTER in backend.remedies:
                yield from self._filters(name)
        for route in (standing for standing in self._standing if standing.remedy in ROUTES):
            # One that has not taken effect runs out once the filters work after all.
            least = self._settings.policy_for(self._incident.target).least_caught
            if route.state in IN_EFFECT or max(map(self._caught, self._backends)) < least:
                yield route
        yield from self._next_step()

    def serving(self, proposal: Entry) -> list[Entry]:
        """The entries that do its job, or a near enough job until a variant is due."""
        exact = [standing for standing in self._standing if does_the_job_of(standing, proposal)]
        if exact or self._is_variant_due(proposal):
            return exact
        return [standing for standing in self._standing if are_kin(standing, proposal)]

    def may_add(self, proposal: Entry) -> bool:
        return not (
            self._situation.is_paused
            or self._incident.start.timestamp() < self._situation.cleared_at
            or any(forbids(veto, proposal) for veto in self._vetoes)
            or any(does_the_job_of(added, proposal) for added in self._added)
            or not self._is_variant_due(proposal)
        )

    def leased(self, proposal: Entry) -> Entry:
        active = self._now - quiet_seconds(self._incident, self._now)
        earlier = [
            nearby
            for nearby in self._nearby
            if nearby.incident and nearby.changed > active - self._settings.longest_hold_seconds
        ]
        # A variant that ran out while others were still needed is no sign that the attack had left.
        seen = max((past.active for past in earlier), default=0)
        returns = max(
            (past.returns + (past.state == State.EXPIRED and past.expires > seen) for past in earlier),
            default=0,
        )
        self._added.append(proposal)
        expires = active + _hold(returns, self._settings)
        return replace(proposal, reported=active, active=active, returns=returns, expires=expires)

    def superseded(self, needed: Container[int]) -> Iterator[Change]:
        """Only once the successor works, so that there is no gap."""
        working = [standing for standing in self._standing if _is_filtering(standing)]
        for old in self._standing:
            if old.number in needed or old.remedy in ROUTES or _is_idle_proxy(old):
                continue
            for new in working:
                is_successor = new.number in needed or new.number > old.number
                if is_successor and new.backend == old.backend and replaces(new, old):
                    yield ending(old, State.WITHDRAWN, f"replaced by rule {new.number}")
                    break

    def _filters(self, name: str) -> Iterator[Entry]:
        may_proxy = not self._has_failed(Remedy.SYN_PROXY, name)
        return filters_for(self._incident, name, self._backends[name], self._guards, may_proxy=may_proxy)

    def _is_variant_due(self, proposal: Entry) -> bool:
        """Each report describes the same attack a little differently, so each variant waits longer."""
        kin = [own for own in self._own if are_kin(own, proposal)]
        last = max(kin, key=lambda entry: entry.number, default=None)
        if not last or (last.state != State.REFUSED and last not in self._standing):
            return True
        if last.state == State.REFUSED:
            is_settled = last.remedy == proposal.remedy and last.rule == proposal.rule
        else:
            expected = _NEARLY_ALL * (proposal.attack_share or 0) * attack_pps(self._incident)
            is_unread = last.packets is not None and last.number not in self._situation.counters
            is_settled = acts_alike(last, proposal) and (
                is_unread or (self._matched_pps(kin) or 0) > expected
            )
        patience = _LONGEST_PATIENCE if is_settled else min(1 << len(kin) - 1, _LONGEST_PATIENCE)
        return self._now - last.created >= patience

    def _matched_pps(self, entries: Iterable[Entry]) -> float | None:
        counters = [counter for entry in entries if (counter := self._situation.counters.get(entry.number))]
        return sum(counter.peak_pps_around(self._incident) for counter in counters) if counters else None

    def _caught(self, backend: str) -> float:
        """By the counters, or else by the sensor's sample."""
        filters = [nearby for nearby in self._nearby if nearby.backend == backend and _is_filtering(nearby)]
        if (pps := self._matched_pps(filters)) is not None:
            return pps / attack_pps(self._incident)
        wanted = self._filters(backend)
        return sum(
            proposal.attack_share or 0
            for proposal in wanted
            if any(are_kin(proposal, one) for one in filters)
        )

    def _has_failed(self, remedy: Remedy, backend: str) -> bool:
        return any(
            (own.remedy, own.backend) == (remedy, backend)
            and (own.state in (State.REFUSED, State.FAILING) or _is_idle_proxy(own))
            for own in self._own
        )

    def _next_step(self) -> Iterator[Entry]:
        incident = self._incident
        policy = self._settings.policy_for(incident.target)
        if not (acts_on(incident, policy) and policy.allows("divert")) or self._vetoes:
            return
        if any(standing.state == State.WAITING for standing in self._standing):
            return
        diverted = [standing for standing in self._standing if standing.remedy == Remedy.DIVERT]
        # A step counts from when it was first tried, or from when it was tried again after its lease.
        # Only traffic that was seen after it counts, however late its records are.
        since = max(
            incident.detected.timestamp() - delay_of(incident),
            incident.start.timestamp(),
            min((standing.created for standing in diverted or self._standing), default=0),
            *(own.changed for own in self._own if own.state == State.EXPIRED and not self._standing),
        )
        tried = any(own.state != State.EXPIRED for own in self._own)
        can_filter = any(Remedy.FILTER in backend.remedies for backend in self._backends.values())
        if incident.end.timestamp() - since < policy.escalate_seconds or (
            can_filter and incident.filter.rules and not tried
        ):
            return
        if (caught := max(map(self._caught, self._backends))) >= policy.least_caught:
            return
        names = [] if diverted else self._offering(Remedy.DIVERT)
        remedy = Remedy.DIVERT if names else Remedy.BLACKHOLE
        if not names and policy.allows("blackhole") and incident.target.num_addresses == 1:
            names = self._offering(Remedy.BLACKHOLE)
        for name in names:
            for piece in self._guards.pieces(incident.target):
                route = draft(incident, name, remedy, Rule(destination=piece), self._guards)
                if remedy == Remedy.BLACKHOLE and self._is_hampered():
                    route = replace(route, state=State.WAITING)
                cost = 1.0 if remedy == Remedy.BLACKHOLE else None
                yield replace(route, collateral=cost, why=f"filters catch {caught:.0%} of the attack")

    def _is_hampered(self) -> bool:
        """Whether a filter never got its chance. That must not cost the host its connection unasked."""
        return any(
            own.remedy == Remedy.FILTER and own.state in (State.REFUSED, State.FAILING, State.PENDING)
            for own in self._own
        )

    def _offering(self, remedy: Remedy) -> list[str]:
        return [
            name
            for name, backend in self._backends.items()
            if remedy in backend.remedies and not (remedy == Remedy.DIVERT and self._has_failed(remedy, name))
        ]


def _is_idle_proxy(entry: Entry) -> bool:
    """It stays, since it may yet work, and a limit stands in for it."""
    return entry.remedy == Remedy.SYN_PROXY and entry.state in (State.FAILING, State.ANNOUNCED)


def _is_filtering(entry: Entry) -> bool:
    is_working = entry.state in (*IN_EFFECT, State.DRY_RUN)
    return is_working and entry.remedy not in ROUTES and not _is_idle_proxy(entry)
