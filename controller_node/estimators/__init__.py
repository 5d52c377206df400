"""The kinds of state estimator."""
