"""The columns of the window table: one row for one kind of traffic to one target at one tick."""

from typing import NamedTuple

# Raise this when a feature changes its meaning; models and tables of another version are refused.
FEATURE_VERSION = 1

# These say which row it is. A model never sees them.
ROW_COLUMNS = ("scene", "target", "kind", "time", "feature_version")
LABEL_COLUMN = "label"
ORDINARY_LABEL = "benign"


class Feature(NamedTuple):
    name: str
    meaning: str
    trend: int = 0  # 1 if more of it can only speak for an attack, -1 if only against one
    needs_baseline: bool = False


FEATURES = (
    Feature("packets", "Packets in the last second", 1),
    Feature("rise", "That rate over the usual one", 1, needs_baseline=True),
    Feature("answered", "Share of packets in flows that the target answered", -1),
    Feature("mean_length", "Mean IP length"),
)
FEATURE_NAMES = tuple(feature.name for feature in FEATURES)
