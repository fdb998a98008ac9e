"""Kept windows of an earlier version of the features, widened to today's columns.

A later column is worked out where the earlier ones allow it, and is unknown otherwise.
"""

import numpy as np
from numpy.typing import NDArray

from floodline.measure.schema import FEATURE_NAMES

_FULL_SIZE = 1200
_LOGISTIC_SCALE = 1.7  # with it, the logistic curve is close to the normal distribution's


def widened(features: NDArray[np.float32], usual_pps: NDArray[np.float32]) -> NDArray[np.float32]:
    wide = np.full((len(features), len(FEATURE_NAMES)), np.nan, np.float32)
    wide[:, : features.shape[1]] = features
    for name, values in _derived(dict(zip(FEATURE_NAMES, wide.T, strict=True)), usual_pps).items():
        if (place := FEATURE_NAMES.index(name)) >= features.shape[1]:
            wide[:, place] = values
    return wide


def _derived(
    known: dict[str, NDArray[np.float32]], usual_pps: NDArray[np.float32]
) -> dict[str, NDArray[np.floating] | float]:
    """Version 1 measured one second of packets, also where those were made up from flow records."""
    from floodline.measure.estimates import least_share  # those who only read marks need no compiler

    packets, is_sampled = known["packets"], known["sampling"] > 1
    samples = np.where(is_sampled, np.maximum(packets / known["sampling"], 1), np.nan)
    least_pps = packets.copy()
    least_pps[is_sampled] *= [least_share(count) for count in samples[is_sampled].tolist()]
    length = np.fmax(known["mean_length"], known["answer_length"])
    deviations = (length - _FULL_SIZE + 0.5) / np.maximum(length * known["length_spread"], 0.01)
    return {
        "is_reported": 0,
        "least_pps": least_pps,
        "least_rise": least_pps / (usual_pps + 1),
        "evidence_samples": samples,
        "evidence_seconds": 1,
        "full_size": (1 + np.tanh(_LOGISTIC_SCALE * deviations / 2)) / 2,
        "guessed_flags": 0,
        "expiring": 0,  # the meter's value too where it is shown no TTL
        "rare_protocols": np.where(np.isnan(known["same_ports"]), np.nan, 0),
    }
