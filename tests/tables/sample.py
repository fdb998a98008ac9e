"""Window tables in which the first rising feature marks an attack and the others are noise."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from floodline.measure.schema import FEATURE_NAMES, FEATURE_VERSION, FEATURES

SIGNAL = next(feature.name for feature in FEATURES if feature.trend == 1 and not feature.needs_baseline)


def window_frame(scenes=8, rows=60, seed=0):
    """The second half of every other scene is an attack."""
    rng = np.random.default_rng(seed)
    scene, tick = np.divmod(np.arange(scenes * rows), rows)
    attack = (scene % 2 == 0) & (tick >= rows // 2)
    values = rng.random((len(scene), len(FEATURES)), np.float32)
    values[rng.random(values.shape) < 0.1] = np.nan
    values[:, FEATURE_NAMES.index(SIGNAL)] = rng.uniform(0, 1000, len(scene)) + 5000 * attack
    return pl.DataFrame(
        {
            "scene": [f"scene-{number}" for number in scene],
            "target": "192.0.2.10/32",
            "kind": "udp",
            "time": [datetime(2024, 5, 15, tzinfo=UTC) + timedelta(seconds=int(each)) for each in tick],
            "feature_version": FEATURE_VERSION,
            **dict(zip(FEATURE_NAMES, values.T, strict=True)),
            "label": np.where(attack, np.where(scene % 4, "syn-flood", "udp-flood"), "benign"),
        }
    ).fill_nan(None)
