"""Feature extractors, which convert samples to feature vectors."""
