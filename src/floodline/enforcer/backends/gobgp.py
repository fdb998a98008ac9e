"""FlowSpec, blackhole and divert routes, through a GoBGP speaker.

A speaker holds one route for a match or a prefix, so actions that want the same one share it. Each leaves its
claim on the route as two large communities, and the strictest claim decides what the route does. Nothing else
is remembered, so another process can take over.

A filter's exceptions are routes of that action too. They are announced before it, and withdrawn after it.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from ipaddress import ip_address
from math import isclose
from typing import NamedTuple, TypeAlias

from floodline.config.gobgp import GoBgpSettings
from floodline.enforcer.backends.backend import BackendError, Installed
from floodline.enforcer.backends.gobgp_speaker import Key, Route, Speaker, family_of
from floodline.rules.flowspec import (
    UNLIMITED,
    Match,
    bytes_a_second,
    check_prefix,
    exceptions_to,
    matches_of,
    treatment,
)
from floodline.rules.languages import FLOWSPEC, InexpressibleError
from floodline.rules.rule import Action, Remedy
from floodline.traffic.addresses import Network

_BLACKHOLE, _DIVERT = 0, 1
_HIGHEST_NUMBER = 0xFFFF_FFFF
_MOST_CLAIMS = 100  # of 24 bytes each, in a BGP message of at most 4,096


class _Claim(NamedTuple):
    allowance: int  # the less, the stricter: bytes a second for FlowSpec, else _BLACKHOLE or _DIVERT
    routes: int  # how many the action has, which shows when one is lost


_Claims: TypeAlias = dict[int, _Claim]  # by action number


class GoBgp:
    language = FLOWSPEC
    expires_by_itself = False

    def __init__(self, settings: GoBgpSettings) -> None:
        self._settings, self._speaker = settings, Speaker(settings.api)
        diverting = [Remedy.DIVERT] if settings.divert_next_hops else []
        self.remedies: Collection[Remedy] = frozenset([Remedy.FILTER, Remedy.BLACKHOLE, *diverting])

    def check(self, action: Action) -> None:
        self._wanted(action)

    def install(self, action: Action) -> None:
        keys = self._wanted(action)
        routes = self._speaker.local_routes()
        ours = {route.key: route for route in routes if self._claims(route)}
        self._check_room(keys, routes, ours)
        shared = {key: (self._claims(ours[key]) if key in ours else {}) for key in keys}
        if any(len(claims.keys() - {action.number}) >= _MOST_CLAIMS for claims in shared.values()):
            raise BackendError(f"{_MOST_CLAIMS} actions already share this route")
        for key, claims in shared.items():
            claim = _Claim(keys[key], len(keys))
            if claims.get(action.number) != claim or not self._is_as_claimed(ours[key]):
                self._announce(key, claims | {action.number: claim})
        self._release(action.number, [route for key, route in ours.items() if key not in shared])
        if unsent := set(keys) - self._speaker.sent(keys):
            # Left there, it would look sent as soon as export policy allowed it, though GoBGP sends nothing.
            self.withdraw(action.number)
            raise BackendError(
                f"no established BGP peer was sent the {family_of(unsent.pop())} route: check the "
                "speaker's sessions, their address families and its export policy. Over a session of the "
                "other IP version, a blackhole needs blackhole_next_hops"
            )

    def withdraw(self, number: int) -> None:
        self._release(number, self._speaker.local_routes())

    def installed(self) -> dict[int, Installed]:
        """An action that no peer was sent is listed as not whole, so that it can still be withdrawn."""
        ours = [route for route in self._speaker.local_routes() if self._claims(route)]
        sent = self._speaker.sent(route.key for route in ours)
        parts: dict[int, list[tuple[_Claim, bool]]] = defaultdict(list)
        for route in ours:
            is_sound = route.is_best and route.key in sent and self._is_as_claimed(route)
            for number, claim in self._claims(route).items():
                parts[number].append((claim, is_sound))
        return {
            number: Installed(
                is_enforced=False,
                is_whole=all(is_sound and claim.routes == len(found) for claim, is_sound in found),
            )
            for number, found in parts.items()
        }

    def spare(self, sources: Sequence[Network], hosts: Sequence[Network]) -> None:
        """Routers order routes by destination first, so each filter needs exceptions of its own."""

    def can_spare(self, action: Action) -> bool:
        return False

    def _wanted(self, action: Action) -> dict[Key, int]:
        """Its routes with their allowances, in the order to announce them."""
        if not 0 < action.number <= _HIGHEST_NUMBER:
            raise InexpressibleError(f"a route cannot be marked with the number {action.number}")
        if action.remedy == Remedy.FILTER:
            return self._filter_routes(action)
        prefix = action.rule.destination
        check_prefix(prefix)
        if action.remedy == Remedy.BLACKHOLE:
            if prefix.num_addresses > 1:
                raise InexpressibleError(f"a blackhole route is for one host, not for {prefix}")
            return {prefix: _BLACKHOLE}
        if action.remedy != Remedy.DIVERT:
            raise InexpressibleError(f"BGP has no {action.remedy}")
        if not self._next_hop(prefix, _DIVERT):
            raise InexpressibleError(f"divert_next_hops has no IPv{prefix.version} address")
        return {prefix: _DIVERT}

    def _filter_routes(self, action: Action) -> dict[Key, int]:
        matches, most = matches_of(action.rule), self._settings.most_routes
        exceptions = exceptions_to(matches, action.spared_sources, action.spared_hosts)
        if (count := len(matches) + len(exceptions)) > most:
            raise InexpressibleError(
                f"it takes {count:,} FlowSpec routes, {len(exceptions):,} of them for trusted sources and "
                f"never-mitigated hosts, and most_routes is {most:,}"
            )
        rate = bytes_a_second(action.rule, action.mean_length)
        return {**dict.fromkeys(exceptions, UNLIMITED), **dict.fromkeys(matches, rate)}

    def _check_room(self, keys: Collection[Key], routes: Sequence[Route], ours: Collection[Key]) -> None:
        for route in routes:
            if route.key in keys and not self._claims(route):
                name = " ".join(route.key.words()) if isinstance(route.key, Match) else route.key
                raise BackendError(f"the speaker has a route for {name} that is not Floodline's")
        before, after = (sum(isinstance(key, Match) for key in held) for held in (ours, {*ours, *keys}))
        if after > max(before, self._settings.most_routes):
            raise BackendError(f"{after} FlowSpec routes would be more than most_routes allows")

    def _release(self, number: int, routes: Sequence[Route]) -> None:
        claimed = [(route.key, claims) for route in routes if number in (claims := self._claims(route))]
        for key, claims in sorted(claimed, key=lambda pair: pair[1][number].allowance):  # exceptions last
            del claims[number]
            self._announce(key, claims)

    def _announce(self, key: Key, claims: _Claims) -> None:
        """Make the route what the claims ask for. Without any, it goes."""
        if not isinstance(key, Match) and not self._next_hop(key, _DIVERT):  # the settings have changed
            claims = {number: claim for number, claim in claims.items() if claim.allowance == _BLACKHOLE}
        if not claims:
            self._speaker.delete(key)
            return
        allowance = min(claims.values()).allowance
        if isinstance(key, Match):
            words = treatment(allowance)
        else:
            words = ["nexthop", hop] if (hop := self._next_hop(key, allowance)) else []
            if allowance == _BLACKHOLE:
                words += ["community", ",".join(self._settings.blackhole_communities)]
        marker = self._settings.marker
        marks = (f"{marker}:{n}:{one.allowance},{marker + 1}:{n}:{one.routes}" for n, one in claims.items())
        self._speaker.add(key, [*words, "large-community", ",".join(marks)])

    def _claims(self, route: Route) -> _Claims:
        marks = {(marker, number): value for marker, number, value in route.large_communities}
        return {
            number: _Claim(allowance, marks.get((marker + 1, number), 0))
            for (marker, number), allowance in marks.items()
            if marker == self._settings.marker
        }

    def _is_as_claimed(self, route: Route) -> bool:
        allowance = min(self._claims(route).values()).allowance
        if allowance == UNLIMITED:
            return route.rate is None
        if isinstance(route.key, Match):  # BGP carries the rate as a 32-bit float
            return route.rate is not None and isclose(route.rate, allowance, rel_tol=1e-6)
        hop = self._next_hop(route.key, allowance)
        if allowance != _BLACKHOLE:
            return route.next_hop == hop and not route.communities
        unset = "0.0.0.0" if route.key.version == 4 else "::"
        return route.next_hop == (hop or unset) and route.communities == {
            *self._settings.blackhole_communities
        }

    def _next_hop(self, prefix: Network, allowance: int) -> str | None:
        settings = self._settings
        hops = settings.blackhole_next_hops if allowance == _BLACKHOLE else settings.divert_next_hops
        return next((hop for hop in hops if ip_address(hop).version == prefix.version), None)
