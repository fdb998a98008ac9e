"""Telling of each trouble once when it begins and once when it is over, however it flickers."""

from collections.abc import Iterator, Mapping

from floodline.health import Health

_CALM_SECONDS = 30
_NOTABLE_DELAY_SECONDS = 90  # timeouts of 60 s for active flows and 15 s for idle ones give up to 75
_MOST_LATE_NAMED = 16


def late_exporters(delays: Mapping[str, float]) -> dict[str, str]:
    late = [name for name, seconds in delays.items() if seconds > _NOTABLE_DELAY_SECONDS]
    return {
        f"late {name}": f"Exporter {name} sends some records {delays[name]:.0f} s or more after "
        "their traffic began, so floods may be seen that much later. Set its active timeout to 60 s or less, "
        "and its inactive timeout to 15 s"
        for name in late[:_MOST_LATE_NAMED]
    }


class Troubles:
    def __init__(self) -> None:
        self._last_seen: dict[tuple[str, str], tuple[str, float]] = {}

    def news(self, parts: Mapping[str, Health], now: float) -> Iterator[str]:
        for part, health in parts.items():
            for key, sentence in health.troubles.items():
                if (part, key) not in self._last_seen:
                    yield sentence
                self._last_seen[part, key] = sentence, now
        for trouble, (sentence, seen) in list(self._last_seen.items()):
            if now - seen > _CALM_SECONDS:
                del self._last_seen[trouble]
                yield f"No longer so: {sentence}"
