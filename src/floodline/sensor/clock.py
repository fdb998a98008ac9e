"""The sensor's time, which runs evenly whatever is done to the wall clock.

It equals the wall clock at the start. Inputs and the detector go by it alone, so a step of the wall
clock is neither a silence nor a new recording. Only what is reported is put into wall time.
"""

import time
from dataclasses import replace
from datetime import timedelta

import numpy as np
from numpy.typing import NDArray

from floodline.detection.results import Incident, Observation
from floodline.traffic.record import SECOND

UNKNOWN_TIME = 0

_SMALLEST_STEP = SECOND // 100
_EARLIER_OFFSETS = 8
_SHORTEST_PAUSE = 2 * SECOND
_SLOWEST_HANDOVER = 2 * SECOND  # from the kernel's stamp until it can be read
_THAW = SECOND // 4  # in which a virtual machine is given what its host kept for it


class Clock:
    def __init__(self) -> None:
        self._origin = time.time_ns() - time.monotonic_ns()
        self.offsets = [0]  # of the wall clock from this one, the present one first
        self.pause = (0, 0)  # the start and the end of the latest
        self._read_at: int | None = None

    @property
    def offset(self) -> int:
        return self.offsets[0]

    def notice_pauses(self) -> None:
        """From here on it is read all the time, so a long gap means that the sensor stood still."""
        self._read_at = self.now()

    def now(self) -> int:
        # Between two readings, so that being interrupted here is not taken for a step.
        before, wall, now = self._steady(), time.time_ns(), self._steady()
        if not before - _SMALLEST_STEP <= wall - self.offset <= now + _SMALLEST_STEP:
            self.offsets = [wall - now, *self.offsets[:_EARLIER_OFFSETS]]
        if self._read_at is not None:
            if now - self._read_at > _SHORTEST_PAUSE:
                self.pause = self._read_at, now
            self._read_at = now
        return now

    def in_wall_time(self, incident: Incident) -> Incident:
        """All of its times by the wall clock as it is set at present, so that they keep their order."""
        if not self.offset:
            return incident
        offset = timedelta(microseconds=self.offset // 1000)
        return replace(
            incident,
            start=incident.start + offset,
            detected=incident.detected + offset,
            end=incident.end + offset,
            timeline=replace(incident.timeline, start=incident.timeline.start + offset),
        )

    def observation_in_wall_time(self, observation: Observation) -> Observation:
        offset = timedelta(microseconds=self.offset // 1000)
        return replace(observation, start=observation.start + offset, end=observation.end + offset)

    def _steady(self) -> int:
        return time.monotonic_ns() + self._origin


class Arrivals:
    """When the packets of one socket came, from the wall times that the kernel stamped on them."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.read_until = clock.now()  # its reader says so, once it has all that came before
        self._heard_in_pause = (0, 0)

    def times_of(self, stamps: NDArray[np.int64]) -> NDArray[np.int64]:
        now = self._clock.now()
        earliest, latest = self.read_until - _SLOWEST_HANDOVER, now + 2 * _SMALLEST_STEP
        times = stamps - self._clock.offset
        if len(times) and not earliest <= times.min() <= times.max() <= latest:
            times[:] = now
            for offset in reversed(self._clock.offsets):  # a stamp may be from before a step
                by_offset = stamps - offset
                np.copyto(times, by_offset, where=(earliest <= by_offset) & (by_offset <= latest))
        self._doubt_thawed(times)
        return times

    def _doubt_thawed(self, times: NDArray[np.int64]) -> None:
        """If the kernel stood still too, it stamps the whole backlog as it wakes."""
        start, end = pause = self._clock.pause
        if pause == self._heard_in_pause or self.read_until - _SLOWEST_HANDOVER > end:
            return
        if np.any((times > start + _THAW) & (times < end - _THAW)):
            self._heard_in_pause = pause
        else:
            times[abs(times - end) <= _THAW] = UNKNOWN_TIME
