"""Learning on site, in the order in which it happens.

A sensor (`live`) saves what its judge is shown (`recorder`, `windows`) and watches it for `drift`. The
operator adds `marks`. `retraining` turns these into `examples`, fits a correction (`correcting`) and runs the
`promotion` checks. The sensor then takes up the newest of the promoted `models`.
"""
