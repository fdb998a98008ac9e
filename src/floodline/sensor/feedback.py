"""The sensor's side of learning on site: it keeps windows, follows drift, and takes up promoted models."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from pathlib import Path

from floodline.detection.scoring.judge import Judges, ModelJudge
from floodline.errors import InputError
from floodline.feedback.drift import Drift
from floodline.feedback.models import has_earlier_judge, model_in_force
from floodline.feedback.recorder import Recorder
from floodline.feedback.refitting import Refitting
from floodline.feedback.windows import Windows
from floodline.health import Health
from floodline.sensor.clock import Clock
from floodline.store.store import Store, microseconds

_DRIFT = "drift"
_DRIFT_SAVED_EVERY = 60  # seconds


class Feedback:
    """`keep` and `prune` are for the store's thread, so that the loop never waits for a disk or a model."""

    def __init__(self, folder: Path, store: Store, cleanup: ExitStack, clock: Clock | None = None) -> None:
        self._folder, self._windows = folder, cleanup.enter_context(closing(Windows(folder)))
        self.recorder, self._drift = Recorder(self._windows, clock), Drift(store.kept(_DRIFT))
        self._drift_saved_at = time.monotonic()
        self._seen: object = None
        self._promoted: ModelJudge | None = None
        self._in_use: ModelJudge | None = None
        self._shipped: ModelJudge | None = None
        self._given: Path | None = None
        self._damage: dict[str, str] = {}
        self._swaps = 0
        self._outdated: Path | None = None  # a promoted model that holds the judge of another version
        self._refitting: Refitting | None = None
        self._refit_failure: str | None = None
        self._is_refitted = False
        cleanup.callback(self._stop_refitting)
        self._look_for_a_model()

    def in_force(self, given: Path | None, usual: Judges) -> Judges:
        """A model that the settings name wins over a promoted one. `usual` is what they give."""
        self._given, self._shipped, self._in_use = given, usual[0], self._promoted
        return usual if given or not self._in_use else (self._in_use, None)

    def swap(self, install: Callable[[ModelJudge], None]) -> str | None:
        """Install the model in force if it has changed, and say so."""
        if self._given or not self._shipped or (promoted := self._promoted) is self._in_use:
            return None
        self._in_use, self._swaps = promoted, self._swaps + 1
        install(promoted or self._shipped)
        news = ", whose correction was refitted on this version's judge" * self._is_refitted
        return f"Now judging with {self.model_name}{news}"

    @property
    def model_name(self) -> str:
        return str(self._given or (self._in_use.model.path.name if self._in_use else "the shipped judge"))

    def keep(self, store: Store) -> None:
        self._look_for_a_model()  # first, so that a full disk cannot hold up a rollback
        self._refit()
        ordinary = self.recorder.save()
        if not self._given:  # what another model was trained on is not known
            self._drift.take(ordinary)
        if time.monotonic() - self._drift_saved_at >= _DRIFT_SAVED_EVERY:
            self._drift_saved_at = time.monotonic()
            store.keep(_DRIFT, self._drift.saved())

    def prune(self, store: Store, before: datetime) -> None:
        self._windows.prune(microseconds(before), time.time_ns() // 1000)

    def health(self) -> Health:
        counts = self._drift.counts | {"swaps": self._swaps, "dropped": self.recorder.dropped}
        if not self._given:
            return Health(counts, self._damage | self._age() | self._drift.troubles())
        unused = f"A promoted model is not in use, since the settings name the model {self._given}"
        return Health(counts, {"unused": unused} if self._promoted or self._outdated else {})

    def _age(self) -> dict[str, str]:
        if not (outdated := self._outdated):
            return {}
        fact = f"{outdated.name} holds the judge of another version, so the shipped judge is in use alone"
        if not (failure := self._refit_failure):
            return {"earlier judge": f"{fact} while its correction is refitted"}
        return {
            "refit": f"{fact}. Its correction could not be refitted: {failure}. Mend that and run "
            "'floodline retrain --promote', or give the correction up with 'floodline rollback'"
        }

    def _refit(self) -> None:
        """Once for each file, and not for a sensor that has a model of its own."""
        if not self._outdated or self._given or not self._shipped or self._refit_failure:
            return
        try:
            self._refitting = self._refitting or Refitting(self._folder)
            self._refit_failure = self._refitting.failure()
        except OSError as error:
            self._refit_failure = str(error)

    def _stop_refitting(self) -> None:
        refitting, self._refitting, self._refit_failure = self._refitting, None, None
        if refitting:
            refitting.close()

    def _look_for_a_model(self) -> None:
        with suppress(FileNotFoundError):  # rolled back just now
            path = model_in_force(self._folder)
            if (seen := path and (path, path.stat().st_ctime_ns)) == self._seen:
                return
            self._seen = seen
            try:
                judge = ModelJudge(path) if path else None
                if is_outdated := judge and has_earlier_judge(judge.model, ModelJudge().model):
                    judge = None
                if judge:
                    judge.model.warm_up()
            except InputError as error:
                self._damage = {"promoted": f"{error}. The judge stays as it was; run 'floodline rollback'"}
                return
            self._stop_refitting()
            self._is_refitted = judge is not None and path == self._outdated
            self._promoted, self._outdated, self._damage = judge, path if is_outdated else None, {}
