"""Running models: the estimator, its back ends, and what it writes."""
