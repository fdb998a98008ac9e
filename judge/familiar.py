"""Sum up the ordinary windows that the shipped judge was trained on, for the sensor's measure of drift."""

import json
from dataclasses import astuple

import numpy as np
import polars as pl
from sklearn.cluster import MiniBatchKMeans

from floodline.feedback.correcting import space_of
from floodline.feedback.drift import FAMILIAR
from floodline.measure.schema import FEATURE_NAMES, LABEL_COLUMN, ORDINARY_LABEL
from floodline.model.correction import distances
from floodline.model.preparation import prepare
from judge.build import TABLE

_CENTRES, _WINDOWS = 256, 40_000
_FAMILIAR_SHARE = 0.99  # of windows from scenes that placed no centre


def main() -> None:
    table = pl.read_parquet(TABLE).filter(pl.col(LABEL_COLUMN) == ORDINARY_LABEL)
    table = table.sample(min(_WINDOWS, table.height), seed=0)
    values = table.select(FEATURE_NAMES).to_numpy(order="c").astype(np.float32)
    is_held = (table["scene"].rank("dense") % 4 == 0).to_numpy()
    space = space_of(values, FEATURE_NAMES)
    points = prepare(space, values)
    centres = MiniBatchKMeans(_CENTRES, random_state=0).fit(points[~is_held]).cluster_centers_
    radius = float(np.quantile(distances(points[is_held], centres), _FAMILIAR_SHARE))
    centres = (centres.astype(float).round(1) + 0).tolist()
    reference = {"space": list(map(astuple, space)), "radius": round(radius, 2), "centres": centres}
    FAMILIAR.write_text(json.dumps(reference, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
