"""Training, scoring and comparing models."""

from floodline.learn.evaluation.reproductions.running import reproduce as reproduce
from floodline.learn.evaluation.saved_model import evaluate as evaluate
from floodline.learn.evaluation.training import compare as compare
from floodline.learn.evaluation.training import train as train
from floodline.learn.methods.descriptions import methods as methods
from floodline.offline.score import score as score
