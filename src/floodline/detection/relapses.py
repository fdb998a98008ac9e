"""An attacker who has come back once is waited for, so that slow pulses are not an incident each."""

from floodline.traffic.addresses import Network
from floodline.traffic.record import SECOND

_LONGEST_PAUSE = 300 * SECOND  # after this, the next attack is a new matter
_PATIENCE = 1.5  # times the last pause
_MOST_TARGETS = 20_000


class Relapses:
    def __init__(self) -> None:
        self._ended: dict[Network, int] = {}  # oldest first

    def note_end(self, target: Network, ended: int) -> None:
        self._ended.pop(target, None)
        self._ended[target] = ended
        if len(self._ended) > _MOST_TARGETS:
            del self._ended[next(iter(self._ended))]

    def patience_for(self, target: Network, began: int) -> int:
        """How long an incident that begins now should wait for the next pulse."""
        if target not in self._ended or (pause := began - self._ended[target]) > _LONGEST_PAUSE:
            return 0
        return int(_PATIENCE * pause)
