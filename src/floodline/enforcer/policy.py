"""The policy: which rules to add, renew and retire. It does no I/O, reads no clock and keeps no state."""

import math
from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from floodline.backends.backend import Backend
from floodline.config.mitigation import MitigationSettings
from floodline.detection.results import Incident, delay_of, quiet_seconds
from floodline.enforcer.equivalence import acts_alike, are_variants, makes_redundant, replaces, suppresses
from floodline.enforcer.guards import Guards
from floodline.enforcer.proposals import acts_on, attack_pps, filters_for, new_entry, size_of
from floodline.rules.rule import ROUTES, Remedy, Rule
from floodline.store.entries import IN_EFFECT, STANDING, Change, Entry, State, ending
from floodline.traffic.addresses import overlaps

_GAP_SECONDS = 12  # after a longer gap the attack counts as returning; the sensor reports within 5
_CLOCK_SLACK_SECONDS = 5
_LONGEST_HOLD_DOWN_SECONDS = 60  # before a rule gets one more variant, or a refused one is tried again
_NEARLY_ALL = 0.99
PEAK_SECONDS = 15
DISPLACEMENT_FACTOR = 2  # a rule displaces another only if its flood is over this many times as large


@dataclass(frozen=True, slots=True)
class MatchRate:
    """How fast a rule matches packets."""

    at: float
    pps: float
    recent_peak_pps: float  # the sensor's figures lag, so they are compared with this
    # Times and rates that nothing later has reached, the oldest first. Flow records lag by minutes.
    earlier_peaks: Sequence[tuple[float, float]] = ()

    def peak_pps_around(self, incident: Incident) -> float:
        """The peak rate since the traffic of the incident's last report passed."""
        since = incident.end.timestamp() - PEAK_SECONDS
        earlier = (pps for at, pps in self.earlier_peaks if at >= since and delay_of(incident))
        return max(next(earlier, 0), self.recent_peak_pps)


@dataclass(frozen=True, slots=True, kw_only=True)
class PolicyInput:
    now: float
    incidents: Sequence[Incident]  # the open ones
    entries: Sequence[Entry]  # the live and the recent ones
    counters: Mapping[int, MatchRate] = field(default_factory=dict)
    is_paused: bool = False
    cleared_at: float = 0  # incidents that began earlier are left alone


@dataclass(frozen=True, slots=True)
class PolicyDecision:
    new: list[Entry]
    changes: list[Change]
    unserved: int = 0  # floods for which there is no room even among the rules that wait


def weights(inputs: PolicyInput, entries: Iterable[Entry]) -> dict[int, float]:
    """How much flood each entry stops, by number. One that was added by hand outweighs all."""
    sizes = {incident.id: size_of(incident) for incident in inputs.incidents}
    found = {}
    for entry in entries:
        counter = inputs.counters.get(entry.number)
        weight = sizes.get(entry.incident or "", 0) * (entry.attack_share or 1)
        # For a flood that the sensor no longer sees, the rule's counter gives the size.
        found[entry.number] = (
            (weight or (counter.recent_peak_pps if counter else 0)) if entry.incident else math.inf
        )
    return found


class _Queue:
    """The standing rules of each back end. As many may wait as may be installed, and much smaller ones
    never keep a rule out."""

    def __init__(self, inputs: PolicyInput, standing: Sequence[Entry], most_rules: int) -> None:
        self._slots, self._weights = 2 * most_rules, defaultdict[str, list[float]](list)
        known = weights(inputs, standing)
        for entry in standing:
            insort(self._weights[entry.backend], known[entry.number])

    def has_room(self, backend: str, weight: float) -> bool:
        queued = self._weights[backend]
        return len(queued) - bisect_right(queued, weight / DISPLACEMENT_FACTOR) < self._slots

    def admit(self, backend: str, weight: float) -> bool:
        if has_room := self.has_room(backend, weight):
            insort(self._weights[backend], weight)
        return has_room


def plan(inputs: PolicyInput, backends: Mapping[str, Backend], guards: Guards) -> PolicyDecision:
    now, settings = inputs.now, guards.settings
    standing = [entry for entry in inputs.entries if entry.state in STANDING and entry.expires > now]
    queue, served = _Queue(inputs, standing, settings.most_rules), {entry.incident for entry in standing}
    filtering = [name for name, backend in backends.items() if Remedy.FILTER in backend.remedies] or list(
        backends
    )
    new: list[Entry] = []
    reported: dict[int, float] = {}
    retired: dict[int, Change] = {}
    unserved = 0
    for incident in sorted(inputs.incidents, key=size_of, reverse=True):
        quiet, size = quiet_seconds(incident, now), size_of(incident)
        if incident.end.timestamp() >= now + _CLOCK_SLACK_SECONDS or quiet >= settings.hold_seconds / 2:
            continue
        if incident.id not in served:  # there can be thousands, so these are skipped cheaply
            if not any(
                acts_on(incident, settings.policy_for(piece)) for piece in guards.pieces(incident.target)
            ):
                continue
            if not any(queue.has_room(name, size) for name in filtering):
                unserved += 1
                continue
        planner = _IncidentPlanner(incident, inputs, backends, guards)
        for proposal in planner.proposals():
            serving = planner.serving(proposal)
            reported |= {entry.number: now - quiet for entry in serving}
            weight = size * (proposal.attack_share or 1)
            if not serving and planner.may_add(proposal) and queue.admit(proposal.backend, weight):
                new.append(planner.leased(proposal))
        retired |= {change.entry.number: change for change in planner.superseded(reported)}
    renewals = (
        _renewal(entry, reported.get(entry.number, 0), inputs, settings)
        for entry in standing
        if entry.incident and entry.number not in retired
    )
    return PolicyDecision(new, [*retired.values(), *filter(None, renewals)], unserved)


def _hold_seconds(returns: int, settings: MitigationSettings) -> int:
    return min(settings.hold_seconds << min(max(returns, 0), 20), settings.longest_hold_seconds)


def _renewal(
    entry: Entry, reported: float, inputs: PolicyInput, settings: MitigationSettings
) -> Change | None:
    now, reported = inputs.now, max(reported, entry.reported)
    counter = inputs.counters.get(entry.number)
    # Ordinary traffic can grow, so a counter alone does not keep a rule for ever.
    is_busy = counter and counter.pps > entry.busy_pps and now - reported < settings.longest_hold_seconds
    active = max(counter.at, reported) if counter and is_busy else reported
    if active < entry.active + 1:
        return None
    returns = entry.returns + (active - entry.active > _GAP_SECONDS)
    fields: dict[str, object] = {"reported": reported, "active": active, "returns": returns}
    hold = _hold_seconds(returns, settings)
    if active + hold - entry.expires > hold / 5:  # each renewal is work for the back end
        fields["expires"] = active + hold
    return Change(entry, fields)


class _IncidentPlanner:
    """Plans for one current incident, given the entries for its target."""

    def __init__(
        self, incident: Incident, inputs: PolicyInput, backends: Mapping[str, Backend], guards: Guards
    ) -> None:
        self._incident, self._inputs, self._backends, self._guards = incident, inputs, backends, guards
        self._now, self._settings = inputs.now, guards.settings
        self._nearby = [
            entry for entry in inputs.entries if overlaps(entry.rule.destination, incident.target)
        ]
        self._own = [nearby for nearby in self._nearby if nearby.incident == incident.id]
        self._standing = [own for own in self._own if own.state in STANDING and own.expires > self._now]
        self._suppressions = [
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
        """The entries that make the proposal redundant, or its variants while a new one is held down."""
        exact = [standing for standing in self._standing if makes_redundant(standing, proposal)]
        if exact or self._is_variant_due(proposal):
            return exact
        return [standing for standing in self._standing if are_variants(standing, proposal)]

    def may_add(self, proposal: Entry) -> bool:
        return not (
            self._inputs.is_paused
            or self._incident.start.timestamp() < self._inputs.cleared_at
            or any(suppresses(suppression, proposal) for suppression in self._suppressions)
            or any(makes_redundant(added, proposal) for added in self._added)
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
        expires = active + _hold_seconds(returns, self._settings)
        return replace(proposal, reported=active, active=active, returns=returns, expires=expires)

    def superseded(self, needed: Container[int]) -> Iterator[Change]:
        """Retire replaced rules, but only once the successor works, so that there is no gap."""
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
        variants = [own for own in self._own if are_variants(own, proposal)]
        last = max(variants, key=lambda entry: entry.number, default=None)
        if not last or (last.state != State.REFUSED and last not in self._standing):
            return True
        if last.state == State.REFUSED:
            is_settled = last.remedy == proposal.remedy and last.rule == proposal.rule
        else:
            expected = _NEARLY_ALL * (proposal.attack_share or 0) * attack_pps(self._incident)
            is_unread = last.packets is not None and last.number not in self._inputs.counters
            is_settled = acts_alike(last, proposal) and (
                is_unread or (self._matched_pps(variants) or 0) > expected
            )
        hold_down = math.inf if is_settled else 1 << len(variants) - 1
        return self._now - last.created >= min(hold_down, _LONGEST_HOLD_DOWN_SECONDS)

    def _matched_pps(self, entries: Iterable[Entry]) -> float | None:
        counters = [counter for entry in entries if (counter := self._inputs.counters.get(entry.number))]
        return sum(counter.peak_pps_around(self._incident) for counter in counters) if counters else None

    def _caught(self, backend: str) -> float:
        """The share of the attack that filters catch, by their counters or else by the sensor's sample."""
        filters = [nearby for nearby in self._nearby if nearby.backend == backend and _is_filtering(nearby)]
        if (pps := self._matched_pps(filters)) is not None:
            return pps / attack_pps(self._incident)
        wanted = self._filters(backend)
        return sum(
            proposal.attack_share or 0
            for proposal in wanted
            if any(are_variants(proposal, one) for one in filters)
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
        if not (acts_on(incident, policy) and policy.allows("divert")) or self._suppressions:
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
                route = new_entry(incident, name, remedy, Rule(destination=piece), self._guards)
                if remedy == Remedy.BLACKHOLE and self._has_blocked_filter():
                    route = replace(route, state=State.WAITING)
                cost = 1.0 if remedy == Remedy.BLACKHOLE else None
                yield replace(route, collateral=cost, why=f"filters catch {caught:.0%} of the attack")

    def _has_blocked_filter(self) -> bool:
        """Whether a filter was never installed. Then a blackhole needs approval."""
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
    """A SYN proxy that is not working. It stays, since it may yet work, and a limit is added meanwhile."""
    return entry.remedy == Remedy.SYN_PROXY and entry.state in (State.FAILING, State.ANNOUNCED)


def _is_filtering(entry: Entry) -> bool:
    is_working = entry.state in (*IN_EFFECT, State.DRY_RUN)
    return is_working and entry.remedy not in ROUTES and not _is_idle_proxy(entry)
