"""Classifiers, which map features to class probabilities. Each module holds one family of models."""
