"""A site's model beside a judge. It overrules the judge only near windows that the operator marked."""

from collections.abc import Callable
from functools import cached_property
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from floodline.model.graph import GraphError
from floodline.model.manifest import Manifest
from floodline.model.predictor import Predictor, Probabilities, attack_probability
from floodline.model.preparation import Values, prepare

TargetOf: TypeAlias = Callable[[int], IPv4Network | IPv6Network]  # by a row's number

_ROWS_AT_A_TIME = 1024


class Corrected(Predictor):
    def __init__(self, manifest: Manifest, graph: bytes, site: Predictor, *, trusted: bool = True):
        super().__init__(manifest.preparation, graph, trusted=trusted)
        assert manifest.correction
        self._correction, self._columns, self._site = manifest.correction, manifest.columns, site

    @cached_property
    def _centres(self) -> list[Values]:
        return [
            np.array(marked, np.float32)
            for marked in (self._correction.false_alarms, self._correction.missed)
        ]

    def __call__(self, values: Values, target_of: TargetOf | None = None) -> Probabilities:
        """Without `target_of`, each row is taken to be on the targets that were marked."""
        attack, certainty = attack_probability(super().__call__(values)), self._correction.certainty
        try:
            points = prepare(self._correction.space, values)
            may_lower = distances(points, self._centres[0]) <= self._correction.false_alarm_radius
            may_raise = distances(points, self._centres[1]) <= self._correction.missed_radius
        except (IndexError, TypeError, ValueError) as error:
            raise GraphError(f"its correction does not fit its columns: {error}") from error
        if self._correction.scopes and len(alike := np.flatnonzero(may_lower)):
            may_lower[alike] = self._in_scope(alike, values, points, target_of)
        if len(near := np.flatnonzero(may_lower | may_raise)):
            site, judged = attack_probability(self._site(values[near])), attack[near]
            lowers = may_lower[near] & (site <= 1 - certainty) & (site < judged)
            raises = may_raise[near] & (site >= certainty) & (site > judged)
            attack[near] = np.where(lowers | raises, site, judged)
        return np.stack([1 - attack, attack], axis=1)

    def _in_scope(
        self, rows: NDArray[np.intp], values: Values, points: Values, target_of: TargetOf | None
    ) -> NDArray[np.bool_]:
        packets, found, first = values[rows, self._columns.index("packets")], np.zeros(len(rows), bool), 0
        for scope in self._correction.scopes or ():
            centres, first = self._centres[0][first : first + scope.points], first + scope.points
            is_near = distances(points[rows], centres) <= self._correction.false_alarm_radius
            for place in np.flatnonzero(is_near & (packets <= scope.most_packets) & ~found).tolist():
                found[place] = not target_of or ip_network(scope.target).overlaps(target_of(int(rows[place])))
        return found


def distances(points: Values, centres: Values) -> NDArray[np.float32]:
    """From each point to the nearest centre."""
    found = np.full(len(points), np.inf, np.float32)
    for first in range(0, len(points) if len(centres) else 0, _ROWS_AT_A_TIME):
        part = slice(first, first + _ROWS_AT_A_TIME)
        found[part] = all_distances(points[part], centres).min(axis=1)
    return found


def all_distances(points: Values, centres: Values) -> NDArray[np.float32]:
    """Points by centres. `einsum` keeps to one thread, as a sensor should."""
    squares = (points**2).sum(axis=1)[:, None] + (centres**2).sum(axis=1)
    return np.asarray(np.sqrt(np.maximum(squares - 2 * np.einsum("pf,cf->pc", points, centres), 0)))
