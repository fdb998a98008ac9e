"""Floodline finds who is flooded, with what, and which narrow filter stops it."""

from importlib import import_module
from typing import TYPE_CHECKING

from floodline.errors import InputError

if TYPE_CHECKING:
    from floodline.api.assess import UnreadRecordingsError, assess
    from floodline.api.demo import demo
    from floodline.api.detect import DamagedCaptureError, detect
    from floodline.api.enforce import enforce
    from floodline.api.evaluate import evaluate
    from floodline.api.feedback import mark, marks, rollback
    from floodline.api.flows import flows
    from floodline.api.incidents import incidents
    from floodline.api.init import init
    from floodline.api.methods import methods
    from floodline.api.reproduce import reproduce
    from floodline.api.retrain import retrain
    from floodline.api.rules import ledger
    from floodline.api.score import score
    from floodline.api.simulate import simulate
    from floodline.api.train import compare, train
    from floodline.api.watch import watch
    from floodline.api.windows import windows
    from floodline.detection.results import Detection, Incident, Observation

__all__ = [
    "DamagedCaptureError",
    "Detection",
    "Incident",
    "InputError",
    "Observation",
    "UnreadRecordingsError",
    "assess",
    "compare",
    "demo",
    "detect",
    "enforce",
    "evaluate",
    "flows",
    "incidents",
    "init",
    "ledger",
    "mark",
    "marks",
    "methods",
    "reproduce",
    "retrain",
    "rollback",
    "score",
    "simulate",
    "train",
    "watch",
    "windows",
]

# Imported on first use, so that a command pays only for the libraries it runs.
_HOMES = {
    "DamagedCaptureError": "api.detect",
    "Detection": "detection.results",
    "Incident": "detection.results",
    "Observation": "detection.results",
    "UnreadRecordingsError": "api.assess",
    "assess": "api.assess",
    "demo": "api.demo",
    "detect": "api.detect",
    "enforce": "api.enforce",
    "ledger": "api.rules",
    "flows": "api.flows",
    "incidents": "api.incidents",
    "init": "api.init",
    "mark": "api.feedback",
    "marks": "api.feedback",
    "rollback": "api.feedback",
    "retrain": "api.retrain",
    "methods": "api.methods",
    "simulate": "api.simulate",
    "train": "api.train",
    "compare": "api.train",
    "evaluate": "api.evaluate",
    "reproduce": "api.reproduce",
    "score": "api.score",
    "watch": "api.watch",
    "windows": "api.windows",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'floodline' has no attribute {name!r}")
    return getattr(import_module(f"floodline.{_HOMES[name]}"), name)
