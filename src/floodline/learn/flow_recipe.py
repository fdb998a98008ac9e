"""Every default of training on flow tables. One recipe serves all data sets."""

# The threshold flags at most this share of the ordinary validation rows.
FALSE_POSITIVE_BUDGET = 0.005
# Ordinary rows of another day score higher than the validation rows, so a lower threshold does not travel.
MIN_THRESHOLD = 0.5

# In LightGBM's own terms
BOOSTED_SETTINGS: dict[str, object] = {
    "num_iterations": 120,
    "learning_rate": 0.12,
    "num_leaves": 16,
    "max_depth": 6,
    "feature_fraction": 0.4,  # so that no one column, such as a window size, carries the model
    "min_data_in_leaf": 20,
    "lambda_l2": 10.0,  # with less, a few mislabelled rows get leaves of their own
    "max_bin": 255,
}
