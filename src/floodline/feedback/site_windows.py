"""A site's kept windows as its marks label them, each split into what is taught and what is held out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from ipaddress import ip_address

import numpy as np

from floodline.detection.tracking.states import GOING_ON
from floodline.detection.vectors import main_classes
from floodline.feedback.correcting import Lesson
from floodline.feedback.marks import Mark
from floodline.feedback.windows import ORDINARY, RECENT, Windows, join_windows, overlapping
from floodline.measure.schema import FEATURE_NAMES, FEATURE_VERSION
from floodline.model.preparation import Values
from floodline.offline.window_labels import has_risen
from floodline.store.store import microseconds
from floodline.tables.windows import features_of
from floodline.traffic.addresses import halves, network_of
from floodline.traffic.record import Rows

_SECOND = 1_000_000
_TAUGHT_SHARE = 0.6
_MARGIN = 10 * _SECOND  # around an attack, where windows are not taken for ordinary
_ORDINARY_WINDOWS = 10_000  # from each pool
_PACKETS = FEATURE_NAMES.index("packets")


def lessons_of(marks: Sequence[Mark], windows: Windows, threshold: float) -> Iterator[Lesson]:
    """The later stretch of each mark is held out. Of several alike, some are held out whole."""
    alike = defaultdict(list)
    for mark in sorted(marks, key=lambda mark: mark.start):
        rows = windows.of(mark.id)
        rows = _missed(rows, mark) if mark.is_missed else rows[rows["probability"] >= GOING_ON * threshold]
        if len(rows):
            alike[mark.is_attack, mark.is_missed, mark.vector, mark.target].append((mark, rows))
    for group in alike.values():
        for place, (mark, rows) in enumerate(group):
            taught, held_out = _split(rows)
            if place % 3 == 1 and (len(group) > 2 or not len(held_out)):
                taught, held_out = taught[:0], rows["features"]
            yield Lesson(
                mark.id, mark.is_attack, taught, held_out, rows["features"], mark.target, _measured(rows)
            )


def ordinary_of(marks: Sequence[Mark], windows: Windows) -> tuple[Values, Values, tuple[str, ...]]:
    """Windows near no incident and no mark: the earlier ones, the later, and the columns measured in all."""
    rows = join_windows(windows.some(pool, _ORDINARY_WINDOWS) for pool in (ORDINARY, RECENT))
    rows = rows[np.unique(rows[["time", "high", "low", "host_bits", "kind"]], return_index=True)[1]]
    rows = rows[~rows["is_claimed"]]
    if not len(rows):
        return rows["features"], rows["features"], FEATURE_NAMES
    times, is_ordinary = rows["time"].copy(), np.ones(len(rows), bool)
    spans = [(mark.target, microseconds(mark.start), microseconds(mark.end)) for mark in marks]
    for first, last, start, end in windows.incident_spans(int(times[0]) - _MARGIN, int(times[-1]) + _MARGIN):
        host_bits = (int.from_bytes(first) ^ int.from_bytes(last)).bit_length()
        spans.append((network_of(*halves(ip_address(first[1:])), host_bits), start, end))
    for target, start, end in spans:
        if len(rows[during := slice(*np.searchsorted(times, [start - _MARGIN, end + _MARGIN]))]):
            is_ordinary[during] &= ~overlapping(rows[during], target)
    return *_split(rows[is_ordinary]), _measured(rows[is_ordinary])


def _measured(rows: Rows) -> tuple[str, ...]:
    version = rows["measured_version"].min(initial=FEATURE_VERSION)
    return tuple(feature.name for feature in features_of(version))


def _missed(rows: Rows, mark: Mark) -> Rows:
    """The windows that the attack is in: of its vector's kinds, above the usual rate, and not dwarfed."""
    if mark.vector != "unknown":
        rows = rows[np.isin(rows["kind"], list(main_classes(mark.vector)))]
    rows = rows[(rows["host_bits"] == 0) == (mark.target.num_addresses == 1)]
    if (risen := has_risen(rows["features"][:, _PACKETS], rows["usual_pps"])).any():
        rows = rows[risen]
    packets = rows["features"][:, _PACKETS]
    peaks = {kind: packets[rows["kind"] == kind].max() for kind in np.unique(rows["kind"])}
    large = [kind for kind, peak in peaks.items() if peak >= packets.max() / 5]
    return np.asarray(rows[np.isin(rows["kind"], large)])


def _split(rows: Rows) -> tuple[Values, Values]:
    """A window covers a second, so a second between the two sides belongs to neither."""
    times, values = rows["time"], rows["features"]
    if not len(rows):
        return values, values
    cut = min(times[int(len(rows) * _TAUGHT_SHARE)], times[-1] - _SECOND)
    cut = max(cut, times[0] + _SECOND)
    is_later = times >= cut + _SECOND
    return (values[times <= cut] if is_later.any() else values), values[is_later]
