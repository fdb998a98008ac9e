"""The shapes that a site's ordinary windows take, and how far a window lies from the nearest."""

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

_MOST_SHAPES = 512
_ALIKE = 0.3  # a window this near to a shape adds nothing
_STANDS_OUT = 0.25
_MOST_NAMED = 4
_SHAPE = np.dtype(
    [("traffic_class", "u1"), ("values", "f4", len(_FIELDS)), ("version_1", "u1")]
)  # as it is saved


class Difference(NamedTuple):
    field: Field
    observed: float
    usual: float


class Surprise(NamedTuple):
    """How a window differs from the nearest shape."""

    distance: float  # infinite if no shape is known
    is_new_class: bool
    differences: tuple[Difference, ...]  # largest first


class Profile:
    def __init__(self) -> None:
        self._shapes = np.zeros(0, _SHAPE)  # those met longest ago come first

    def __len__(self) -> int:
        return len(self._shapes)

    def learn(self, features: NDArray[np.float32]) -> None:
        """Take these windows as ordinary. The work grows with their number times that of the shapes."""
        fresh = _shapes_of(features)
        is_near = _distances(fresh, self._shapes) <= _ALIKE
        kept = [self._shapes[np.argsort(is_near.any(axis=0), kind="stable")]]
        fresh = fresh[~is_near.any(axis=1)]
        while len(fresh):
            kept.append(fresh[:1])
            fresh = fresh[_distances(fresh[:1], fresh)[0] > _ALIKE]
        self._shapes = np.concatenate(kept)[-_MOST_SHAPES:]

    def surprise_at(self, features: NDArray[np.float32]) -> Surprise:
        if not len(self._shapes):
            return Surprise(np.inf, True, ())
        window = _shapes_of(features[None])
        distances = _distances(window, self._shapes)[0]
        is_same_class = self._shapes["traffic_class"] == window["traffic_class"]
        observed, usual = window["values"][0], self._shapes["values"][distances.argmin()]
        gaps = np.nan_to_num(np.abs(_scaled(observed) - _scaled(usual)))
        differences = tuple(
            Difference(_FIELDS[_NAMES[place]], float(observed[place]), float(usual[place]))
            for place in np.argsort(-gaps, kind="stable")[:_MOST_NAMED]
            if gaps[place] >= min(_STANDS_OUT, gaps.max())
        )
        return Surprise(float(distances.min()), not is_same_class.any(), differences)

    def saved(self) -> bytes:
        np.save(saved := io.BytesIO(), self._shapes, allow_pickle=False)
        return saved.getvalue()

    def restore(self, saved: bytes) -> None:
        """Shapes in another layout are left out, and learned again."""
        shapes = np.load(io.BytesIO(saved), allow_pickle=False)
        if shapes.dtype == _SHAPE:
            self._shapes = shapes[-_MOST_SHAPES:]


def _shapes_of(features: NDArray[np.float32]) -> NDArray[np.void]:
    shapes = np.zeros(len(features), _SHAPE)
    shapes["traffic_class"] = features[:, :JUDGED_CLASSES].argmax(axis=1)
    shapes["values"] = features[:, _COLUMNS]
    return shapes


def _scaled(values: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.where(_IS_AMOUNT, np.log1p(values) / np.log(np.maximum(_FACTORS, 2)), values)


def _distances(these: NDArray[np.void], those: NDArray[np.void]) -> NDArray[np.floating]:
    """Euclidean, over the fields that both know. Another class counts as one whole field."""
    squares = np.fmax((_scaled(these["values"])[:, None] - _scaled(those["values"])) ** 2, 0)
    return np.sqrt(squares.sum(axis=2) + (these["traffic_class"][:, None] != those["traffic_class"]))  # type: ignore[no-any-return]
