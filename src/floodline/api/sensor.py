"""Running a sensor, reading its history, and teaching it."""

from floodline.console.demo import demo as demo
from floodline.feedback.commands import mark as mark
from floodline.feedback.commands import marks as marks
from floodline.feedback.commands import rollback as rollback
from floodline.feedback.retraining import retrain as retrain
from floodline.sensor.watch import watch as watch
from floodline.store.history import incidents as incidents
