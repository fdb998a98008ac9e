"""A site's ordinary windows as a bounded set of prototypes, and a window's distance from the nearest."""

import io
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from floodline.measure.classes import JUDGED_CLASSES
from floodline.measure.schema import FEATURE_NAMES


class Field(NamedTuple):
    words: str
    factor: float = 0  # so many times more counts as a distance of 1; none for a share


_FIELDS = {
    "packets": Field("packets a second", 1000),
    "mean_length": Field("mean length in bytes", 8),
    "answer_length": Field("mean length in bytes", 8),
    "answered": Field("packets in flows that the target answers"),
    "refused": Field("packets in flows that the target refuses"),
    "completed": Field("packets in flows that get past the handshake"),
    "with_data": Field("packets in flows whose sender sends data"),
    "short_flows": Field("packets in flows of one or two packets"),
    "without_payload": Field("packets with no payload"),
    "fragments": Field("fragments"),
    "from_low_ports": Field("packets from ports below 1024"),
    "to_low_ports": Field("packets to ports below 1024"),
    "lone_sources": Field("packets from sources seen only once"),
    "same_source": Field("pairs of packets with the same source"),
    "same_source_port": Field("pairs of packets with the same source port"),
    "same_destination_port": Field("pairs of packets with the same destination port"),
    "same_length": Field("pairs of packets with the same length"),
    "same_protocol": Field("pairs of packets with the same IP protocol"),
    "same_name": Field("pairs of packets with the same DNS name"),
}
_NAMES = tuple(_FIELDS)
_COLUMNS = np.array([FEATURE_NAMES.index(name) for name in _FIELDS])
_FACTORS = np.array([field.factor for field in _FIELDS.values()], np.float32)
_IS_AMOUNT = _FACTORS > 0

_MOST_PROTOTYPES = 512
_ALIKE = 0.3  # a window this near to a prototype adds nothing
_STANDS_OUT = 0.25
_MOST_NAMED = 4
# The layout in which prototypes are saved
# Sensors store these rows with the names of their fields. `kind` is the traffic class.
_PROTOTYPE = np.dtype([("kind", "u1"), ("values", "f4", len(_FIELDS)), ("version_1", "u1")])


class Difference(NamedTuple):
    field: Field
    observed: float
    usual: float


class Anomaly(NamedTuple):
    """How a window differs from the nearest prototype."""

    distance: float  # infinite if no prototype is known
    is_new_class: bool
    differences: tuple[Difference, ...]  # largest first


class Profile:
    def __init__(self) -> None:
        self._prototypes = np.zeros(0, _PROTOTYPE)  # least recently matched first

    def __len__(self) -> int:
        return len(self._prototypes)

    def learn(self, features: NDArray[np.float32]) -> None:
        """Take these windows as ordinary. It compares each with every prototype."""
        fresh = _prototypes_of(features)
        is_near = _distances(fresh, self._prototypes) <= _ALIKE
        kept = [self._prototypes[np.argsort(is_near.any(axis=0), kind="stable")]]
        fresh = fresh[~is_near.any(axis=1)]
        while len(fresh):
            kept.append(fresh[:1])
            fresh = fresh[_distances(fresh[:1], fresh)[0] > _ALIKE]
        self._prototypes = np.concatenate(kept)[-_MOST_PROTOTYPES:]

    def anomaly_of(self, features: NDArray[np.float32]) -> Anomaly:
        if not len(self._prototypes):
            return Anomaly(np.inf, True, ())
        window = _prototypes_of(features[None])
        distances = _distances(window, self._prototypes)[0]
        is_same_class = self._prototypes["kind"] == window["kind"]
        observed, usual = window["values"][0], self._prototypes["values"][distances.argmin()]
        gaps = np.nan_to_num(np.abs(_scaled(observed) - _scaled(usual)))
        differences = tuple(
            Difference(_FIELDS[_NAMES[place]], float(observed[place]), float(usual[place]))
            for place in np.argsort(-gaps, kind="stable")[:_MOST_NAMED]
            if gaps[place] >= min(_STANDS_OUT, gaps.max())
        )
        return Anomaly(float(distances.min()), not is_same_class.any(), differences)

    def saved(self) -> bytes:
        np.save(saved := io.BytesIO(), self._prototypes, allow_pickle=False)
        return saved.getvalue()

    def restore(self, saved: bytes) -> None:
        """Prototypes in another layout are left out, and learned again."""
        prototypes = np.load(io.BytesIO(saved), allow_pickle=False)
        if prototypes.dtype == _PROTOTYPE:
            self._prototypes = prototypes[-_MOST_PROTOTYPES:]


def _prototypes_of(features: NDArray[np.float32]) -> NDArray[np.void]:
    prototypes = np.zeros(len(features), _PROTOTYPE)
    prototypes["kind"] = features[:, :JUDGED_CLASSES].argmax(axis=1)
    prototypes["values"] = features[:, _COLUMNS]
    return prototypes


def _scaled(values: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.where(_IS_AMOUNT, np.log1p(values) / np.log(np.maximum(_FACTORS, 2)), values)


def _distances(these: NDArray[np.void], those: NDArray[np.void]) -> NDArray[np.floating]:
    """Euclidean, over the fields that both know. Another class counts as one whole field."""
    squares = np.fmax((_scaled(these["values"])[:, None] - _scaled(those["values"])) ** 2, 0)
    is_other_class = these["kind"][:, None] != those["kind"]
    return np.asarray(np.sqrt(squares.sum(axis=2) + is_other_class))
