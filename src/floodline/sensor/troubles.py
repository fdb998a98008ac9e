"""Telling of each trouble once when it begins and once when it is over, however it flickers."""

from collections.abc import Iterator, Mapping

from floodline.health import Health

_CALM_SECONDS = 30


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
