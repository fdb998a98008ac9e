"""Every default of training on flow tables. One recipe serves all data sets."""

# The threshold flags at most this share of the ordinary validation rows.
FALSE_POSITIVE_BUDGET = 0.005
MIN_THRESHOLD = 0.5

# In LightGBM's own terms
BOOSTED_SETTINGS: dict[str, object] = {
    "num_iterations": 120,
    "learning_rate": 0.12,
    "num_leaves": 16,
    "max_depth": 6,
    "feature_fraction": 0.4,
    "min_data_in_leaf": 20,
    "lambda_l2": 10.0,
    "max_bin": 63,
}
