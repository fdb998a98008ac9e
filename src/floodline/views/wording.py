"""Numbers, times and results in the words that every view uses."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from floodline.views.text import printable

if TYPE_CHECKING:  # the views of learning use these words too, and should not load the detector
    from floodline.detection.results import Detection, Effect, Incident
    from floodline.traffic.record import InputSummary

NO_FILTER = "No rule was found that separates this attack from ordinary traffic."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def rate(value: float, unit: str) -> str:
    """Three significant digits and an SI prefix, such as "338 Mbit/s"."""
    value = float(f"{value:.3g}")
    scales = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))
    scale, prefix = next((step for step in scales if value >= step[0]), (1, ""))
    return f"{value / scale:g} {prefix}{unit}"


def share(fraction: float | None) -> str:
    """A percentage that says 0% and 100% only when that is exact."""
    if fraction is None:
        return "unknown"
    if 0 < fraction < 0.001:
        return "<0.1%"
    if 0.999 < fraction < 1:
        return ">99.9%"
    return f"{fraction:.0%}" if 0.1 <= fraction <= 0.99 else f"{round(100 * fraction, 1):g}%"


def duration(span: timedelta) -> str:
    seconds = span.total_seconds()
    if seconds < 0.9995:
        return f"{1000 * seconds:.0f} ms" if seconds >= 0.001 else "<1 ms"
    if seconds < 59.95:
        return f"{round(seconds, 1):g} s"
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "min"), (whole_seconds, "s")]
    largest = next(place for place, (amount, _) in enumerate(parts) if amount)
    return " ".join(f"{amount} {unit}" for amount, unit in parts[largest : largest + 2] if amount)


def moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S}"


def headline(detection: Detection) -> str:
    if not detection.input.records:
        return "No packet could be decoded, so nothing was judged"
    if not detection.incidents:
        return "No flood found"
    targets = {incident.target for incident in detection.incidents}
    floods = counted(len(detection.incidents), "flood")
    return floods if len(detection.incidents) == 1 else f"{floods} on {counted(len(targets), 'target')}"


def what_was_read(summary: InputSummary) -> str:
    read = f"{counted(summary.frames, 'packet')} read"
    skipped = [f"{count:,} {printable(reason)}" for reason, count in summary.skipped.items() if count]
    return f"{read} (skipped: {', '.join(skipped)})" if skipped else read


def main_vector(incident: Incident) -> str:
    """The largest vector, and how many more there are."""
    first, *others = [vector.name for vector in incident.vectors] or ["unknown"]
    return f"{first} +{len(others)}" if others else first


def effect(of: Effect) -> str:
    if of.collateral is None:
        return f"{share(of.attack_share)} of the attack; collateral unknown"
    matched = f"{share(of.attack_share)} of the attack, {share(of.collateral)} of ordinary packets"
    if of.connection_collateral is None:
        return matched
    return f"{matched}, {share(of.connection_collateral)} of new connections"


def largest_first(incidents: Iterable[Incident]) -> list[Incident]:
    return sorted(incidents, key=lambda incident: -incident.peak_pps)
