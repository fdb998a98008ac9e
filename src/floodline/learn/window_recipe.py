"""Every setting of training on window tables."""

# Share of the training rows that lose their baseline features, since a capture may have no quiet start.
# Sampled rows keep theirs: a rise can be all that tells them from ordinary traffic.
NO_BASELINE_SHARE = 0.2

# The threshold flags at most this share of held-out ordinary windows, each scene counting equally.
FALSE_POSITIVE_BUDGET = 0.0025
MIN_THRESHOLD = 0.5

# In LightGBM's own terms. Row weights average 1.
BOOSTED_SETTINGS: dict[str, object] = {
    "num_iterations": 450,
    "learning_rate": 0.12,
    "num_leaves": 55,
    "max_depth": 11,  # bounds the time of a prediction
    "feature_fraction": 0.4,  # no one feature can carry the verdict
    "min_data_in_leaf": 20,
    "min_sum_hessian_in_leaf": 0.5,  # stops splitting rows that are already certain
    "lambda_l2": 10.0,
    "max_bin": 127,  # coarse splits carry over to other networks better than exact ones
}
