"""Keeping what the novelty score has learned, and telling it of the operator's false alarms."""

from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from floodline.detection.anomaly.novelty import Novelty
from floodline.detection.anomaly.profile import Profile
from floodline.feedback.marks import Mark, Marks
from floodline.feedback.windows import MOST_MARKS, Windows, thinned
from floodline.sensor.reporter import Reporter
from floodline.store.store import Store
from floodline.traffic.addresses import Network

_NAME = "ordinary shapes"
_NEWEST_FALSE_ALARMS, _WINDOWS_OF_A_MARK = 100, 16


class Shapes:
    def __init__(self, store: Store, folder: Path, cleanup: ExitStack) -> None:
        self.novelty = Novelty()
        if saved := store.kept(_NAME):
            self.novelty.profile.restore(saved)
        self._marks = cleanup.enter_context(closing(Marks(folder, writing=False)))
        self._windows = cleanup.enter_context(closing(Windows(folder, writing=False)))
        self._false_alarms: list[Mark] = []

    def save(self, reporter: Reporter) -> None:
        """The disk is used on the reporter's thread."""
        reporter.save(_NAME, partial(Store.keep, name=_NAME, data=self.novelty.profile.saved()))
        reporter.save("false alarms", lambda store: self.read_marks())

    def read_marks(self) -> None:
        """Built afresh, so that taking a mark back takes its lesson back too."""
        marks = self._marks.all(MOST_MARKS)
        false_alarms = [mark for mark in marks if mark.windows and not mark.is_attack]
        del false_alarms[_NEWEST_FALSE_ALARMS:]
        if false_alarms == self._false_alarms:
            return
        excused: dict[Network, Profile] = {}
        for mark in reversed(false_alarms):
            rows, shapes = self._windows.of(mark.id), excused.setdefault(mark.target, Profile())
            shapes.learn(thinned(rows[rows["is_claimed"]], _WINDOWS_OF_A_MARK)["features"])
        self.novelty.excused, self._false_alarms = excused, false_alarms
