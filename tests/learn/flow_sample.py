"""A table of nobody's layout, in which large sizes mark one attack and a protocol word another."""

import numpy as np
import polars as pl


def flow_frame(rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    kind = rng.choice(["normal", "udp-flood", "scan"], rows, p=[0.6, 0.25, 0.15])
    return pl.DataFrame(
        {
            "size": rng.normal(300, 60, rows) + 700 * (kind == "udp-flood"),
            "gap": rng.exponential(1, rows),
            "noise": rng.normal(size=rows),
            "proto": np.where(kind == "scan", "icmp", rng.choice(["tcp", "udp"], rows)),
            "verdict": kind,
        }
    )
