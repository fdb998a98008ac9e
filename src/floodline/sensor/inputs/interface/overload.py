"""When to sample, and when to stop. Dropped packets are lost to the counts; sampled ones are not."""

import math

MAX_SAMPLING = 4096

_OVERLOADED_LOOKS = 4  # in a row. One pause of the reader is no overload
_PAUSE_SECONDS = 2  # between looks. Even an overloaded reader comes round sooner
_CALM_SECONDS = 2
_HEADROOM = 1.5
_DOUBLING_SECONDS = 60  # what held the reader back may have gone, so in time it tries more again


class Overload:
    def __init__(self) -> None:
        self._losing: list[tuple[float, int, int]] = []
        self._capacity = math.inf  # frames a second that the reader took when it last fell behind
        self._calm = 0.0

    def sampling_after(self, seconds: float, stored: int, dropped: int, sampling: int) -> int:
        """The power of two to sample at, given what became of the frames since the last look."""
        if seconds > _PAUSE_SECONDS:  # the reader stood still, which says nothing of what it can take
            self._losing.clear()
            return sampling
        if dropped:
            self._calm = 0
            self._losing.append((seconds, stored, dropped))
            if len(self._losing) < _OVERLOADED_LOOKS:
                return sampling
            seconds, taken, lost = map(sum, zip(*self._losing, strict=True))
            self._losing.clear()
            self._capacity = max(taken, 1) / seconds
            return self._enough_for(sampling * (taken + lost) / seconds)
        self._losing.clear()
        if sampling == 1:
            return 1
        self._capacity *= 2 ** min(seconds / _DOUBLING_SECONDS, 1)
        enough = self._enough_for(sampling * stored / seconds)
        self._calm = self._calm + seconds if enough < sampling else 0
        if self._calm < _CALM_SECONDS:
            return sampling
        self._calm = 0
        return enough

    def _enough_for(self, pps: float) -> int:
        return min(1 << math.ceil(math.log2(max(_HEADROOM * pps / self._capacity, 1))), MAX_SAMPLING)
