"""Keeping what the novelty score has learned, and telling it of the operator's false alarms."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Protocol

from floodline.detection.anomaly.novelty import Novelty
from floodline.detection.anomaly.profile import Profile
from floodline.feedback.marks import Mark, Marks
from floodline.feedback.windows import MOST_MARKS, Windows, thinned
from floodline.store.store import Store
from floodline.traffic.addresses import Network

_PROFILE_KEY = "ordinary shapes"
_NEWEST_FALSE_ALARMS, _WINDOWS_OF_A_MARK = 100, 16


class _Writer(Protocol):
    def save(self, key: object, task: Callable[[Store], None]) -> None: ...


class Shapes:
    """Keeps the novelty score's profile over restarts, and gives it the operator's false alarms."""

    def __init__(self, store: Store, folder: Path, cleanup: ExitStack) -> None:
        self.novelty = Novelty()
        if saved := store.kept(_PROFILE_KEY):
            self.novelty.profile.restore(saved)
        self._marks = cleanup.enter_context(closing(Marks(folder, writing=False)))
        self._windows = cleanup.enter_context(closing(Windows(folder, writing=False)))
        self._false_alarms: list[Mark] = []

    def save(self, writer: _Writer) -> None:
        writer.save(_PROFILE_KEY, partial(Store.keep, name=_PROFILE_KEY, data=self.novelty.profile.saved()))
        writer.save("false alarms", lambda store: self.read_marks())

    def read_marks(self) -> None:
        """Built afresh, so that taking a mark back undoes its effect."""
        marks = self._marks.all(MOST_MARKS)
        false_alarms = [mark for mark in marks if mark.windows and not mark.is_attack]
        del false_alarms[_NEWEST_FALSE_ALARMS:]
        if false_alarms == self._false_alarms:
            return
        excused: dict[Network, Profile] = {}
        for mark in reversed(false_alarms):
            rows, profile = self._windows.of(mark.id), excused.setdefault(mark.target, Profile())
            profile.learn(thinned(rows[rows["is_claimed"]], _WINDOWS_OF_A_MARK)["features"])
        self.novelty.excused, self._false_alarms = excused, false_alarms
