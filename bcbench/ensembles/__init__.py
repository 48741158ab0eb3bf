"""Learners over the predictions of other models: ensembles, aggregations, calibration, thresholds and context."""
